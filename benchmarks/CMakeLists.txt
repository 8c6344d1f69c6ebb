find_package(benchmark REQUIRED)

add_executable(softhca-microbench wire_benchmarks.cpp)
target_link_libraries(softhca-microbench PRIVATE transport benchmark::benchmark_main)
