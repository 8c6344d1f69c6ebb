softhca_test_suite(fabric USES test-support)
