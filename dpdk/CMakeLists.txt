# ARP, neighbour discovery, ICMP and multicast membership do not depend on DPDK.
file(GLOB sources CONFIGURE_DEPENDS neighbour/*.cpp)
add_library(neighbour STATIC ${sources})
target_link_libraries(neighbour PUBLIC transport os)
softhca_export_headers(neighbour)

if(SOFTHCA_SANITIZE)
  return()
endif()

pkg_check_modules(dpdk REQUIRED libdpdk>=21.11)

# DPDK is linked statically, and with these drivers alone: its shared EAL and its pkg-config file both
# bring every driver, and some of those load libibverbs. A release need not have them all, as igc
# became a part of e1000.
set(wanted_drivers
  bus_pci bus_vdev bus_vmbus mempool_ring
  net_af_packet net_af_xdp net_memif net_null net_ring net_tap
  net_bnxt net_e1000 net_ena net_gve net_i40e net_iavf net_ice net_igc net_ixgbe net_netvsc
  net_virtio net_vmxnet3)

# Nothing refers to a driver, so it is linked whole. Of all else that pkg-config names, the linker
# takes what is referred to.
set(names ${dpdk_STATIC_LIBRARIES})
list(TRANSFORM names REPLACE "^:lib(.+)\\.a$" "\\1")
list(REMOVE_DUPLICATES names)
foreach(name IN LISTS names)
  if(NOT name MATCHES "^rte_(.+)")
    unset(library)
    find_library(library ${name} HINTS ${dpdk_STATIC_LIBRARY_DIRS} NO_CACHE)
    if(library)
      list(APPEND system_libraries ${library})
    endif()
  elseif(CMAKE_MATCH_1 IN_LIST wanted_drivers)
    list(APPEND drivers ${dpdk_LIBDIR}/lib${name}.a)
  else()
    list(APPEND archives ${dpdk_LIBDIR}/lib${name}.a)
  endif()
endforeach()

# Each of these has a __wrap_ function that says why.
set(wrapped
  mkdir eal_log_init setrlimit64 sigaction                          # eal/wrapped_calls.cpp
  printf __printf_chk puts putchar getopt_long optarg optind optopt
  rte_eal_iopl_init pthread_create
  stderr                                                            # eal/log.cpp
  socket accept setsockopt mmap64                                   # ethdev/af_packet.cpp
  epoll_wait sendmsg                                                # ethdev/memif.cpp
  rte_intr_callback_register rte_intr_callback_unregister_pending)
if(rte_net_af_xdp IN_LIST names)
  list(APPEND wrapped xsk_socket__create poll send                  # ethdev/af_xdp.cpp
    bpf_xdp_detach bpf_set_link_xdp_fd)
endif()
if(rte_bus_vmbus IN_LIST names)
  list(APPEND wrapped rte_vmbus_scan)                               # ethdev/vmbus.cpp
endif()
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")

file(GLOB sources CONFIGURE_DEPENDS *.cpp eal/*.cpp ethdev/*.cpp)
add_library(softhca-dpdk MODULE ${sources})
target_include_directories(softhca-dpdk SYSTEM PRIVATE ${dpdk_INCLUDE_DIRS})
target_compile_options(softhca-dpdk PRIVATE ${dpdk_CFLAGS_OTHER})
target_compile_definitions(softhca-dpdk PRIVATE ALLOW_EXPERIMENTAL_API)
target_link_libraries(softhca-dpdk PRIVATE neighbour device
  -Wl,--whole-archive ${drivers} -Wl,--no-whole-archive
  -Wl,--start-group ${archives} -Wl,--end-group
  -Wl,--as-needed ${system_libraries} Threads::Threads ${CMAKE_DL_LIBS})
# EAL's threads never end, so their code must stay.
target_link_options(softhca-dpdk PRIVATE ${wrapped} LINKER:-z,nodelete LINKER:-z,defs
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
