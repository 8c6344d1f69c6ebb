softhca_test_suite(dpdk USES test-support ${CMAKE_DL_LIBS})
add_dependencies(dpdk-tests softhca-dpdk)
