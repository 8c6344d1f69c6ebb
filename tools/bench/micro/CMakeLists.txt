find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
link_libraries(tools-common)
include_directories($<TARGET_PROPERTY:softhca-bench,INTERFACE_INCLUDE_DIRECTORIES>)

add_executable(softhca-microbench queue_benchmarks.cpp ring_benchmarks.cpp wire_benchmarks.cpp)
target_link_libraries(softhca-microbench PRIVATE device benchmark::benchmark_main)
add_dependencies(softhca-microbench softhca-daemon)

pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
add_executable(softhca-many-qps many_qps.cpp)
target_link_libraries(softhca-many-qps PRIVATE PkgConfig::IBVERBS)

add_executable(softhca-object-churn object_churn.cpp)
target_link_libraries(softhca-object-churn PRIVATE PkgConfig::IBVERBS)

add_executable(softhca-round-trips round_trips.cpp)
target_link_libraries(softhca-round-trips PRIVATE PkgConfig::IBVERBS)

add_executable(softhca-malloc-bench malloc_benchmark.cpp)
target_link_libraries(softhca-malloc-bench PRIVATE PkgConfig::IBVERBS)

add_executable(softhca-instruction-count instruction_count.cpp)
target_link_libraries(softhca-instruction-count PRIVATE PkgConfig::IBVERBS)
