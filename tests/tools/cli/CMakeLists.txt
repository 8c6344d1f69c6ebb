pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
add_executable(sender programs/sender.cpp)
target_link_libraries(sender PRIVATE test-headers PkgConfig::IBVERBS)

softhca_test_suite(cli USES test-support)
target_compile_definitions(cli-tests PRIVATE
  RECONNECT_EXAMPLE="$<TARGET_FILE:reconnect>"
  SENDER_PROGRAM="$<TARGET_FILE:sender>")
add_dependencies(cli-tests reconnect sender)
# These tests start the daemon themselves, and look for it at most two folders up.
set_target_properties(cli-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
