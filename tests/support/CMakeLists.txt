add_library(test-support STATIC network_host.cpp process.cpp scratch_fabric.cpp)
target_link_libraries(test-support PUBLIC device test-headers)
target_compile_options(test-support PRIVATE -O0)
add_dependencies(test-support softhca softhca-shim softhca-verbs)
