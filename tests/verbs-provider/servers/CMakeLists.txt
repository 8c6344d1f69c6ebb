softhca_test_suite(servers USES test-support)

# The program that these tests, and the connection benchmark, run under the launcher.
file(GLOB host_sources CONFIGURE_DEPENDS programs/*.cpp)
add_executable(scripted-host ${host_sources})
target_link_libraries(scripted-host PRIVATE os test-headers ibverbs rdmacm)
add_dependencies(scripted-host softhca softhca-shim softhca-verbs)

add_dependencies(servers-tests scripted-host)
target_compile_definitions(servers-tests PRIVATE SCRIPTED_HOST="$<TARGET_FILE:scripted-host>")
