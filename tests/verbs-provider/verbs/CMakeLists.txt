pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
find_package(nlohmann_json 3.9 REQUIRED)
softhca_test_suite(verbs USES test-support PkgConfig::IBVERBS nlohmann_json::nlohmann_json
  LAUNCHER ${SOFTHCA_BIN_DIR}/softhca run --fabric new --)
add_dependencies(verbs-tests softhca softhca-daemon softhca-shim softhca-verbs)
