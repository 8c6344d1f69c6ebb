# ARP, neighbour discovery and their kin need nothing of DPDK.
file(GLOB sources CONFIGURE_DEPENDS neighbour/*.cpp)
add_library(neighbour STATIC ${sources})
target_link_libraries(neighbour PUBLIC transport os)
softhca_export_headers(neighbour)

if(SOFTHCA_SANITIZE)
  return()
endif()

pkg_check_modules(dpdk REQUIRED libdpdk)
pkg_get_variable(dpdk_libdir libdpdk libdir)

# DPDK is linked statically from a list of our own: its shared EAL and its pkg-config file both bring
# every driver, and some of those load libibverbs. Nothing refers to a driver, so it is linked whole.
set(drivers
  bus_pci bus_vdev mempool_ring
  net_af_packet net_memif net_null net_ring net_tap
  common_iavf net_bnxt net_e1000 net_ena net_i40e net_iavf net_ice net_igc net_ixgbe net_virtio
  net_vmxnet3)
set(libraries
  cryptodev eal ethdev gso hash kvargs mbuf mempool meter net pci rcu ring security telemetry timer)
foreach(group drivers libraries)
  list(TRANSFORM ${group} REPLACE ".+" "${dpdk_libdir}/librte_\\0.a")
endforeach()

# Each of these has a __wrap_ function that says why.
set(wrapped
  eal_create_runtime_dir eal_log_init setrlimit64 sigaction         # eal/guest.cpp
  printf __printf_chk puts putchar getopt_long optarg optind optopt
  rte_eal_iopl_init pthread_create
  stderr                                                            # eal/log.cpp
  socket setsockopt mmap64                                          # ethdev/af_packet.cpp
  epoll_wait rte_intr_callback_register rte_intr_callback_unregister_pending)  # ethdev/memif.cpp
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")

file(GLOB sources CONFIGURE_DEPENDS *.cpp eal/*.cpp ethdev/*.cpp)
add_library(softhca-dpdk MODULE ${sources})
target_include_directories(softhca-dpdk SYSTEM PRIVATE ${dpdk_INCLUDE_DIRS})
target_compile_options(softhca-dpdk PRIVATE ${dpdk_CFLAGS_OTHER})
target_compile_definitions(softhca-dpdk PRIVATE ALLOW_EXPERIMENTAL_API)
target_link_libraries(softhca-dpdk PRIVATE neighbour device
  -Wl,--whole-archive ${drivers} -Wl,--no-whole-archive
  -Wl,--start-group ${libraries} -Wl,--end-group
  bsd numa Threads::Threads ${CMAKE_DL_LIBS})
# EAL's threads never end, so their code must stay.
target_link_options(softhca-dpdk PRIVATE ${wrapped} LINKER:-z,nodelete LINKER:-z,defs
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
