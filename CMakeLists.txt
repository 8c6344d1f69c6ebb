cmake_minimum_required(VERSION 3.22)
project(softhca VERSION 0.1.0 DESCRIPTION "An RDMA adapter in software" LANGUAGES CXX)

option(SOFTHCA_DPDK "Build the DPDK link" ON)
option(SOFTHCA_TESTS "Build the tests and benchmarks" ON)
option(SOFTHCA_LTO "Optimise the verbs provider at link time (GCC only)" OFF)
option(SOFTHCA_WERROR "Treat warnings as errors" OFF)
set(SOFTHCA_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)
include(cmake/LinkTimeOptimization.cmake)

add_subdirectory(os)
add_subdirectory(transport)
add_subdirectory(sim)
add_subdirectory(fabric)
add_subdirectory(device)
if(SOFTHCA_DPDK)
  add_subdirectory(dpdk)
endif()
add_subdirectory(daemon)
add_subdirectory(verbs-provider)
add_subdirectory(tools)

# The data path crosses all of these.
softhca_optimize_across(softhca-verbs device fabric transport os)

if(SOFTHCA_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  if(NOT SOFTHCA_SANITIZE)
    add_subdirectory(tools/bench/micro)
  endif()
endif()

include(cmake/Install.cmake)
include(cmake/Package.cmake)
