# liburing is linked statically, so that a program which has its own, of any version, keeps it.
pkg_check_modules(uring REQUIRED liburing>=2.0)  # release 2.1 calls itself 2.0
find_library(SOFTHCA_URING NAMES liburing.a uring HINTS ${uring_LIBDIR} REQUIRED)

softhca_layer(device USES fabric)
target_include_directories(device SYSTEM PRIVATE ${uring_INCLUDE_DIRS})
target_link_libraries(device PRIVATE ${SOFTHCA_URING})
target_link_options(device INTERFACE LINKER:--exclude-libs,liburing.a)
