# The shim is loaded into every process under `softhca run`, so it needs libc alone: no C++ library
# and no sanitizer. A cancelled thread must still be able to unwind through it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(softhca-shim SHARED ${sources})
target_include_directories(softhca-shim PRIVATE
  $<TARGET_PROPERTY:verbs-library,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:device,INTERFACE_INCLUDE_DIRECTORIES>)
set_target_properties(softhca-shim PROPERTIES CXX_VISIBILITY_PRESET default)
# Unoptimised, string_view would call the C++ library for range checks that cannot fail.
target_compile_options(softhca-shim PRIVATE -O2
  -fno-sanitize=all -fno-exceptions -fno-rtti -fasynchronous-unwind-tables
  -fno-semantic-interposition -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
target_link_libraries(softhca-shim PRIVATE c gcc)
target_link_options(softhca-shim PRIVATE -fno-sanitize=all -nodefaultlibs
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-Bsymbolic-functions LINKER:-z,now LINKER:-z,defs)

set(aliases eaccess=euidaccess __open64_2=__open_2 __openat64_2=__openat_2)
foreach(call open openat creat fopen freopen stat lstat fstat fstatat readdir scandir glob
             __xstat __lxstat __fxstat __fxstatat)
  list(APPEND aliases ${call}64=${call})
endforeach()
list(TRANSFORM aliases PREPEND LINKER:--defsym=)
target_link_options(softhca-shim PRIVATE ${aliases})
