softhca_test_suite(daemon USES test-support)
