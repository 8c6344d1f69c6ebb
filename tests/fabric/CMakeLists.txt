pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
add_executable(sender programs/sender.cpp)
target_link_libraries(sender PRIVATE test-headers PkgConfig::IBVERBS)

softhca_test_suite(fabric USES test-support)
target_compile_definitions(fabric-tests PRIVATE
  HAS_STUDIES=$<BOOL:${SOFTHCA_TOML}>
  RECONNECT_EXAMPLE="$<TARGET_FILE:reconnect>"
  SENDER_PROGRAM="$<TARGET_FILE:sender>"
  CMAKE_PROGRAM="${CMAKE_COMMAND}"
  CMAKE_GENERATOR="${CMAKE_GENERATOR}"
  CTEST_PROGRAM="${CMAKE_CTEST_COMMAND}")
add_dependencies(fabric-tests reconnect sender softhca-shim softhca-verbs)
