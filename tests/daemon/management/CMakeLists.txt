pkg_check_modules(UMAD REQUIRED IMPORTED_TARGET libibumad libibverbs)
softhca_test_suite(management USES test-support PkgConfig::UMAD
  LAUNCHER ${SOFTHCA_BIN_DIR}/softhca run --fabric new --)
target_sources(management-tests PRIVATE ../../verbs-provider/verbs/support.cpp)
add_dependencies(management-tests softhca softhca-daemon softhca-shim softhca-verbs)
# A test that restarts the daemon looks for it in ../../lib/softhca.
set_target_properties(management-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/management)
