softhca_test_suite(hosts USES test-support)

# The program that these tests, and the connection benchmark, run under the launcher.
file(GLOB host_sources CONFIGURE_DEPENDS programs/*.cpp)
add_executable(scripted-host ${host_sources})
target_link_libraries(scripted-host PRIVATE os test-headers ibverbs rdmacm)
add_dependencies(scripted-host softhca softhca-shim softhca-verbs)

add_dependencies(hosts-tests scripted-host)
target_compile_definitions(hosts-tests PRIVATE SCRIPTED_HOST="$<TARGET_FILE:scripted-host>")
