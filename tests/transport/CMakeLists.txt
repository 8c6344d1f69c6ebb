# These run thousands of seeds, so they stay out of the test program, which is not optimised.
add_library(transport-harness STATIC
  harness/node.cpp harness/regions.cpp model/scenario.cpp model/trial.cpp)
target_link_libraries(transport-harness PUBLIC sim os test-headers)
target_compile_options(transport-harness PRIVATE -O1)

softhca_test_suite(transport USES transport-harness)
