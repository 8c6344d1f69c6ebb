find_package(benchmark REQUIRED)

add_executable(softhca-microbench wire_benchmarks.cpp)
target_link_libraries(softhca-microbench PRIVATE transport benchmark::benchmark_main)

find_package(fmt REQUIRED)
add_executable(softhca-connection-bench connection_benchmark.cpp)
target_link_libraries(softhca-connection-bench PRIVATE test-support fmt::fmt)
target_compile_definitions(softhca-connection-bench PRIVATE
  SCRIPTED_HOST="$<TARGET_FILE:scripted-host>")
add_dependencies(softhca-connection-bench scripted-host)

pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
add_executable(softhca-many-qps many_qps.cpp)
target_link_libraries(softhca-many-qps PRIVATE PkgConfig::IBVERBS)
