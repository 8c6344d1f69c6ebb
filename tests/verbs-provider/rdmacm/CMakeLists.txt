pkg_check_modules(RDMACM REQUIRED IMPORTED_TARGET librdmacm libibverbs)
softhca_test_suite(rdmacm USES test-support PkgConfig::RDMACM
  LAUNCHER ${SOFTHCA_BIN_DIR}/softhca run --fabric new --)
target_sources(rdmacm-tests PRIVATE ../verbs/support.cpp)
add_dependencies(rdmacm-tests softhca softhca-daemon softhca-shim softhca-verbs)
