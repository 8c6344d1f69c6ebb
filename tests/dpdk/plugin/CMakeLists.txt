if(NOT TARGET softhca-dpdk)
  return()
endif()

softhca_test_suite(dpdk USES test-support ${CMAKE_DL_LIBS})
target_compile_definitions(dpdk-tests PRIVATE
  DPDK_LACKS_GVE=$<VERSION_LESS:${dpdk_VERSION},22.11>
  DPDK_LIMITS_TAP=$<VERSION_LESS:${dpdk_VERSION},23.03>)
add_dependencies(dpdk-tests softhca-dpdk)
