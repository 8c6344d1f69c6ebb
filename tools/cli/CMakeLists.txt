find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(softhca ${sources})
target_link_libraries(softhca PRIVATE device study tools-common CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
set_target_properties(softhca PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SOFTHCA_BIN_DIR})
softhca_export_headers(softhca)
add_dependencies(softhca softhca-daemon)
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

include(${PROJECT_SOURCE_DIR}/cmake/TestPackage.cmake)

# softhca_print_into(FILE WORD...): keeps what the command prints for these words in share/FILE.
function(softhca_print_into file)
  set(path ${PROJECT_BINARY_DIR}/share/${file})
  get_filename_component(folder ${path} DIRECTORY)
  add_custom_command(TARGET softhca POST_BUILD BYPRODUCTS ${path} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND softhca ${ARGN} > ${path})
endfunction()

if(NOT CMAKE_CROSSCOMPILING AND NOT SOFTHCA_SANITIZE)
  softhca_print_into(man/man1/softhca.1 man-page)
  softhca_print_into(bash-completion/completions/softhca completion bash)
  softhca_print_into(zsh/site-functions/_softhca completion zsh)
  softhca_print_into(zsh/vendor-completions/_softhca completion zsh)  # Debian's place under /usr
  softhca_print_into(fish/vendor_completions.d/softhca.fish completion fish)
endif()
