softhca_test_suite(wire USES transport)
