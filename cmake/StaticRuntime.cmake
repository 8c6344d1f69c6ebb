# The product carries its C++ runtime, so that it needs only glibc, and shares no state with the
# runtime of a program that loads it. os/runtime.cpp makes that safe.
function(softhca_link_runtime_statically)
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections
        LINKER:--wrap=arc4random LINKER:--undefined=__wrap_arc4random)
    endif()
  endforeach()
endfunction()

# The sanitizers' own libraries need the shared runtime.
if(NOT SOFTHCA_SANITIZE)
  cmake_language(DEFER CALL softhca_link_runtime_statically
    softhca softhca-daemon softhca-bench softhca-compat softhca-verbs softhca-dpdk
    dpdk-tests)  # it catches the plug-in's exceptions, as the provider and the daemon do
endif()
