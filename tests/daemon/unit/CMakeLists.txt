softhca_test_suite(daemon-unit USES daemon test-support)
