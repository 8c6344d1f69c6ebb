find_package(fmt REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /micro/[^/]*$)
add_executable(softhca-bench ${sources})
# `device` is there for the bare carriers and the stages. All other verbs go through libibverbs.
target_link_libraries(softhca-bench PRIVATE
  device plot tools-common PkgConfig::IBVERBS nlohmann_json::nlohmann_json)
set_target_properties(softhca-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SOFTHCA_LIB_DIR})
softhca_export_headers(softhca-bench)
add_dependencies(softhca-bench softhca softhca-shim softhca-verbs)
