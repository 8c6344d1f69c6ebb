if(NOT TARGET softhca-bench)
  return()
endif()

find_package(nlohmann_json 3.9 REQUIRED)
softhca_test_suite(bench USES test-support plot nlohmann_json::nlohmann_json)

set(parts plan/options plan/plan report/json report/plot report/report report/table stages/breakdown
          stages/formats worker/buffers)
list(TRANSFORM parts REPLACE ".+" "${PROJECT_SOURCE_DIR}/tools/bench/\\0.cpp")
target_sources(bench-tests PRIVATE ${parts})
target_include_directories(bench-tests PRIVATE
  $<TARGET_PROPERTY:softhca-bench,INTERFACE_INCLUDE_DIRECTORIES>)
add_dependencies(bench-tests softhca-bench)
