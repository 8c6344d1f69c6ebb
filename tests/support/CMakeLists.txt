add_library(test-support STATIC network_host.cpp process.cpp scratch_fabric.cpp)
target_link_libraries(test-support PUBLIC device test-headers)
target_compile_options(test-support PRIVATE -O0)
add_dependencies(test-support softhca softhca-shim softhca-verbs)

add_library(rping-preload MODULE rping_preload.cpp)
set_target_properties(rping-preload PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(test-support PRIVATE RPING_PRELOAD="$<TARGET_FILE:rping-preload>")
add_dependencies(test-support rping-preload)
