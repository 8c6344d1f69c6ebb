find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
include_directories($<TARGET_PROPERTY:softhca-bench,INTERFACE_INCLUDE_DIRECTORIES>)

add_executable(softhca-microbench queue_benchmarks.cpp ring_benchmarks.cpp wire_benchmarks.cpp)
target_link_libraries(softhca-microbench PRIVATE device benchmark::benchmark_main)
add_dependencies(softhca-microbench softhca-daemon)

find_package(fmt REQUIRED)
add_executable(softhca-connection-bench connection_benchmark.cpp)
target_link_libraries(softhca-connection-bench PRIVATE test-support fmt::fmt)
target_compile_definitions(softhca-connection-bench PRIVATE
  SCRIPTED_HOST="$<TARGET_FILE:scripted-host>")
add_dependencies(softhca-connection-bench scripted-host)

pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
add_executable(softhca-many-qps many_qps.cpp)
target_link_libraries(softhca-many-qps PRIVATE PkgConfig::IBVERBS)

add_executable(softhca-malloc-bench malloc_benchmark.cpp)
target_link_libraries(softhca-malloc-bench PRIVATE PkgConfig::IBVERBS ${CMAKE_DL_LIBS})
