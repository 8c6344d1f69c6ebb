softhca_layer(os USES Threads::Threads ${CMAKE_DL_LIBS})

# libbacktrace reads debug information. Debian and Ubuntu ship it among GCC's own files, where Clang
# finds it too. Only its header is named, since the others in that folder are for GCC alone.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libbacktrace.a
  OUTPUT_VARIABLE backtrace_library OUTPUT_STRIP_TRAILING_WHITESPACE)
get_filename_component(backtrace_folder "${backtrace_library}" DIRECTORY)
find_file(SOFTHCA_BACKTRACE_HEADER backtrace.h HINTS ${backtrace_folder}/include
  NO_CMAKE_FIND_ROOT_PATH)
if(IS_ABSOLUTE "${backtrace_library}" AND SOFTHCA_BACKTRACE_HEADER)
  target_compile_definitions(os PUBLIC SOFTHCA_BACKTRACE_HEADER="${SOFTHCA_BACKTRACE_HEADER}")
  target_link_libraries(os PRIVATE ${backtrace_library})
else()
  message(WARNING "libbacktrace is missing, so stacks will show no files or lines")
endif()
