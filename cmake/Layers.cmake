# Lets `target`, and whatever links it, write #include "FOLDER/header.hpp" for the current folder.
# The source root is on nobody's include path, so an include that points up the layers fails.
function(softhca_export_headers target)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# softhca_layer(NAME [USES library...] [EXCEPT regex]): the current folder as one static library.
function(softhca_layer name)
  cmake_parse_arguments(LAYER "" "EXCEPT" "USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(LAYER_EXCEPT)
    list(FILTER sources EXCLUDE REGEX ${LAYER_EXCEPT})
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${LAYER_USES})
  softhca_export_headers(${name})
endfunction()
