pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)
add_executable(sender programs/sender.cpp)
target_link_libraries(sender PRIVATE test-headers PkgConfig::IBVERBS)
add_executable(careless programs/careless.cpp)
target_link_libraries(careless PRIVATE test-headers PkgConfig::IBVERBS)
target_compile_options(careless PRIVATE -O0 -g)
pkg_check_modules(RDMACM REQUIRED IMPORTED_TARGET librdmacm libibverbs)
add_executable(waiter programs/waiter.cpp)
target_link_libraries(waiter PRIVATE test-headers PkgConfig::RDMACM)
target_compile_options(waiter PRIVATE -O0 -g)

# Its faults must reach the kernel, so it has no sanitizer unless it is the one that tests that.
function(softhca_crasher name)
  add_executable(${name} programs/crasher.cpp)
  target_compile_options(${name} PRIVATE -O0 -g -U_FORTIFY_SOURCE -fno-sanitize=all ${ARGN})
  target_link_options(${name} PRIVATE -fno-sanitize=all ${ARGN})
  target_link_libraries(${name} PRIVATE Threads::Threads)
  set_target_properties(${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  add_dependencies(cli-tests ${name})
endfunction()

softhca_test_suite(cli USES test-support)
target_compile_definitions(cli-tests PRIVATE
  RECONNECT_EXAMPLE="$<TARGET_FILE:reconnect>"
  CARELESS_PROGRAM="$<TARGET_FILE:careless>"
  CRASHER_PROGRAM="$<TARGET_FILE:crasher>"
  WAITER_PROGRAM="$<TARGET_FILE:waiter>"
  SENDER_PROGRAM="$<TARGET_FILE:sender>")
add_dependencies(cli-tests careless reconnect sender waiter)
softhca_crasher(crasher)
include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=address HAS_address_SANITIZER)
if(HAS_address_SANITIZER)
  softhca_crasher(crasher-address -fsanitize=address)
endif()
# These tests start the daemon themselves, and look for it at most two folders up.
set_target_properties(cli-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
