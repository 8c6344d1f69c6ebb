softhca_test_suite(compat USES test-support)
