# The shim is loaded into every process under `softhca run`, so it needs libc alone: no C++ library
# and no sanitizer. A cancelled thread must still be able to unwind through it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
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

# The version under which libc exports its oldest calls differs between architectures.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libc.so.6
  OUTPUT_VARIABLE libc OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_NM} --dynamic ${libc}
  OUTPUT_VARIABLE libc_symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH " munmap@@(GLIBC_[0-9.]+)" match "${libc_symbols}")
set(SOFTHCA_LIBC_VERSION ${CMAKE_MATCH_1})
configure_file(exports.map.in exports.map @ONLY)
target_compile_definitions(softhca-shim PRIVATE SOFTHCA_LIBC_VERSION="${SOFTHCA_LIBC_VERSION}")

target_link_options(softhca-shim PRIVATE -fno-sanitize=all -nodefaultlibs
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
  LINKER:-Bsymbolic-functions LINKER:-z,now LINKER:-z,defs)

# tsan_suppressions.cpp explains these. The launcher names the file in TSAN_OPTIONS.
set(tsan_suppressions race:libsofthca-verbs.so race:libsofthca-shim.so)
list(JOIN tsan_suppressions "\n" lines)
file(WRITE ${SOFTHCA_LIB_DIR}/tsan.supp "${lines}\n")
list(JOIN tsan_suppressions "\\n" literal)
target_compile_definitions(softhca-shim PRIVATE SOFTHCA_TSAN_SUPPRESSIONS="${literal}\\n")

# Names that differ from an interposed call in name alone.
set(aliases eaccess=euidaccess __open64_2=__open_2 __openat64_2=__openat_2
            __pread64_chk=__pread_chk preadv64v2=preadv2 readdir64_r=readdir_r
            fts64_open=fts_open fts64_read=fts_read fts64_children=fts_children
            fts64_close=fts_close
            __sysv_signal=sysv_signal bsd_signal=signal ssignal=signal)
list(APPEND aliases free=softhca_free realloc=softhca_realloc)  # memory/heap_calls.cpp says why
foreach(call open openat creat fopen freopen stat lstat fstat fstatat readdir scandir glob
             __xstat __lxstat __fxstat __fxstatat ftruncate truncate fallocate
             mkstemp mkstemps mkostemp mkostemps fcntl pread preadv sendfile fseeko fsetpos
             scandirat ftw nftw statfs statvfs)
  list(APPEND aliases ${call}64=${call})
endforeach()
list(TRANSFORM aliases PREPEND LINKER:--defsym=)
target_link_options(softhca-shim PRIVATE ${aliases})
