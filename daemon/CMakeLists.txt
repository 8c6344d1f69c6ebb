# The folders are a library, which the unit tests link too. The entry points are at the top.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(daemon STATIC ${sources})
target_link_libraries(daemon PUBLIC device)
softhca_export_headers(daemon)

add_executable(softhca-daemon main.cpp daemon.cpp keeper.cpp)
target_link_libraries(softhca-daemon PRIVATE daemon)
set_target_properties(softhca-daemon PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SOFTHCA_LIB_DIR})
