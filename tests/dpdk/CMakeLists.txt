if(NOT SOFTHCA_DPDK)
  return()
endif()

softhca_test_suite(neighbour USES neighbour)
