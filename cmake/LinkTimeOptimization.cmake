if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(SOFTHCA_LTO OFF)
endif()

# GCC optimises at link time whenever an object allows it, unless told not to.
if(SOFTHCA_LTO)
  add_link_options(-fno-lto)
endif()

# softhca_optimize_across(MODULE library...): lets the compiler inline between MODULE and the static
# libraries in it. Their objects also hold machine code, so other programs link them at no cost.
function(softhca_optimize_across module)
  if(NOT SOFTHCA_LTO)
    return()
  endif()
  foreach(library IN LISTS ARGN)
    target_compile_options(${library} PRIVATE -flto -ffat-lto-objects)
  endforeach()
  target_compile_options(${module} PRIVATE -flto)
  target_link_options(${module} PRIVATE -flto -flto-partition=one)
endfunction()
