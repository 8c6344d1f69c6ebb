# Only the headers: the provider uses whichever libibverbs the program has loaded.
pkg_check_modules(VERBS REQUIRED libibverbs)

file(GLOB library_sources CONFIGURE_DEPENDS library/*.cpp)
add_library(verbs-library STATIC ${library_sources})
target_include_directories(verbs-library SYSTEM PUBLIC ${VERBS_INCLUDE_DIRS})
target_link_libraries(verbs-library PUBLIC os)
softhca_export_headers(verbs-library)

file(GLOB provider_sources CONFIGURE_DEPENDS
  *.cpp boundary/*.cpp chaos/*.cpp cm/*.cpp discovery/*.cpp mad/*.cpp strict/*.cpp verbs/*.cpp)
add_library(softhca-verbs MODULE ${provider_sources})
target_link_libraries(softhca-verbs PRIVATE verbs-library device)
# A cancelled thread unwinds through this file: see cm/write.hpp.
set_source_files_properties(cm/write.cpp PROPERTIES COMPILE_OPTIONS
  "-fno-exceptions;-fasynchronous-unwind-tables;-fno-lto")
# Hidden visibility alone would still export the standard library's templates.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: softhca_provider_hooks; local: *; };\n")
target_link_options(softhca-verbs PRIVATE
  LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT SOFTHCA_SANITIZE)  # clang leaves a sanitizer's runtime to the program
  target_link_options(softhca-verbs PRIVATE LINKER:-z,defs)
endif()

add_subdirectory(shim)
