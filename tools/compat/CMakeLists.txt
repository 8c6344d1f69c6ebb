# One program under three names, in a folder that `softhca run` puts first on PATH.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(softhca-compat ${sources})
target_link_libraries(softhca-compat PRIVATE tools-common Boost::headers)
set_target_properties(softhca-compat PROPERTIES
  OUTPUT_NAME rdma RUNTIME_OUTPUT_DIRECTORY ${SOFTHCA_LIB_DIR}/bin)
softhca_export_headers(softhca-compat)
add_dependencies(softhca softhca-compat)

file(MAKE_DIRECTORY ${SOFTHCA_LIB_DIR}/bin)
foreach(name ibdev2netdev show_gids)
  file(CREATE_LINK rdma ${SOFTHCA_LIB_DIR}/bin/${name} SYMBOLIC)
endforeach()
