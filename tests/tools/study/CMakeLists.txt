softhca_test_suite(study USES test-support)
target_compile_definitions(study-tests PRIVATE HAS_STUDIES=$<BOOL:${SOFTHCA_TOML}>)
