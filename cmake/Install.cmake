# The folders are fixed, and not GNUInstallDirs', as the parts find each other by relative paths.
# That also lets an installation be moved.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# install_licences(COMPONENT FOLDER package...): ours, and those of the Debian packages whose code
# is linked in.
function(install_licences component folder)
  install(FILES LICENSE DESTINATION ${folder} RENAME copyright COMPONENT ${component})
  foreach(package IN LISTS ARGN)
    file(REAL_PATH /usr/share/doc/${package}/copyright licence)
    install(FILES ${licence} DESTINATION ${folder}/linked RENAME ${package}
            COMPONENT ${component} OPTIONAL)
  endforeach()
endfunction()

install(TARGETS softhca DESTINATION bin)
install(TARGETS softhca-daemon softhca-shim softhca-verbs DESTINATION lib/softhca)
install(FILES ${SOFTHCA_LIB_DIR}/tsan.supp DESTINATION lib/softhca)
if(TARGET softhca-bench)
  install(TARGETS softhca-bench DESTINATION lib/softhca)
endif()
install(TARGETS softhca-compat DESTINATION lib/softhca/bin)
install(DIRECTORY ${SOFTHCA_LIB_DIR}/bin DESTINATION lib/softhca PATTERN rdma EXCLUDE)  # its links
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/cmake DESTINATION lib)
# A cross-build cannot run the command that writes the manual page and the completions.
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/ DESTINATION share OPTIONAL)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE Dockerfile DESTINATION share/doc/softhca)
install(FILES java/README.md DESTINATION share/doc/softhca/java)
install(FILES java/example/RPing.java DESTINATION share/doc/softhca/java/example)
install(DIRECTORY docs examples DESTINATION share/doc/softhca)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
string(REGEX MATCH "/([0-9]+)/libgcc" match "${libgcc}")
install_licences(core share/doc/softhca libgcc-${CMAKE_MATCH_1}-dev  # it has libbacktrace
  libcli11-dev libfmt-dev libtomlplusplus-dev liburing-dev nlohmann-json3-dev)

if(TARGET softhca-dpdk)
  install(TARGETS softhca-dpdk DESTINATION lib/softhca COMPONENT dpdk)
  install_licences(dpdk share/doc/softhca-dpdk libdpdk-dev)
endif()
