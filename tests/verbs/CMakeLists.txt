pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
softhca_test_suite(verbs USES test-support PkgConfig::IBVERBS
  LAUNCHER ${SOFTHCA_BIN_DIR}/softhca run --fabric new --)
add_dependencies(verbs-tests softhca softhca-daemon softhca-shim softhca-verbs)
