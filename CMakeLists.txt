cmake_minimum_required(VERSION 3.22)
project(softhca VERSION 0.1.0 DESCRIPTION "An RDMA adapter in software" LANGUAGES CXX)

option(SOFTHCA_DPDK "Build the DPDK link" ON)
option(SOFTHCA_TESTS "Build the tests and benchmarks" ON)
option(SOFTHCA_WERROR "Treat warnings as errors" OFF)
set(SOFTHCA_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)

add_subdirectory(os)
add_subdirectory(transport)
add_subdirectory(device)
add_subdirectory(fabric)
add_subdirectory(cli)
add_subdirectory(verbs-provider)

if(SOFTHCA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
