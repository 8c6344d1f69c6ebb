add_subdirectory(common)
add_subdirectory(plot)
add_subdirectory(study)
add_subdirectory(cli)
add_subdirectory(compat)
if(NOT SOFTHCA_SANITIZE)  # the benchmark replaces malloc, as the sanitizers do
  add_subdirectory(bench)
endif()
