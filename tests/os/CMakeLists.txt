softhca_test_suite(os USES os)
