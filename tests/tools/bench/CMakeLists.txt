if(NOT TARGET softhca-bench)
  return()
endif()

find_package(nlohmann_json 3.9 REQUIRED)
softhca_test_suite(bench USES test-support tools-common plot nlohmann_json::nlohmann_json)

set(parts plan/options plan/plan report/json report/plot report/report report/table stages/breakdown
          stages/formats worker/buffers)
list(TRANSFORM parts REPLACE ".+" "${PROJECT_SOURCE_DIR}/tools/bench/\\0.cpp")
target_sources(bench-tests PRIVATE ${parts})
target_include_directories(bench-tests PRIVATE
  $<TARGET_PROPERTY:softhca-bench,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(bench-tests softhca-bench)

# A benchmark, which lives here because it drives the tests' scripted host.
find_package(fmt REQUIRED)
add_executable(softhca-connection-bench connection/connection_benchmark.cpp)
target_link_libraries(softhca-connection-bench PRIVATE test-support fmt::fmt)
target_compile_definitions(softhca-connection-bench PRIVATE
  SCRIPTED_HOST="$<TARGET_FILE:scripted-host>")
set_target_properties(softhca-connection-bench PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
add_dependencies(softhca-connection-bench scripted-host)
