softhca_test_suite(packaging USES test-support)
target_compile_definitions(packaging-tests PRIVATE
  SENDER_PROGRAM="$<TARGET_FILE:sender>"
  CMAKE_PROGRAM="${CMAKE_COMMAND}"
  CMAKE_GENERATOR="${CMAKE_GENERATOR}"
  CTEST_PROGRAM="${CMAKE_CTEST_COMMAND}")
add_dependencies(packaging-tests sender)
