softhca_test_suite(device USES test-support)
