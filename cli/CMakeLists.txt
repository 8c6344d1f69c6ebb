find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(softhca ${sources})
target_link_libraries(softhca PRIVATE device CLI11::CLI11 fmt::fmt)
set_target_properties(softhca PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SOFTHCA_BIN_DIR})
softhca_export_headers(softhca)
add_dependencies(softhca softhca-daemon)
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
