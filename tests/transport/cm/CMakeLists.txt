softhca_test_suite(cm USES transport)
