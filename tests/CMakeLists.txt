find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test-headers INTERFACE)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/headers/tests)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/headers/tests/tests SYMBOLIC)
target_include_directories(test-headers INTERFACE ${PROJECT_BINARY_DIR}/headers/tests)
target_compile_definitions(test-headers INTERFACE
  SOFTHCA_COMMAND="${SOFTHCA_BIN_DIR}/softhca"
  SOFTHCA_LIB_DIR="${SOFTHCA_LIB_DIR}"
  SOFTHCA_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

# softhca_test_suite(NAME [USES library...] [LAUNCHER word...]): the current folder's
# sources as one GoogleTest program, each of whose tests runs in a process of its own.
function(softhca_test_suite name)
  cmake_parse_arguments(SUITE "" "" "USES;LAUNCHER" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}-tests ${sources})
  target_link_libraries(${name}-tests PRIVATE ${SUITE_USES} test-headers GTest::gmock_main)
  target_precompile_headers(${name}-tests PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
  # Nothing is timed here, and optimising GoogleTest's templates doubles the build.
  target_compile_options(${name}-tests PRIVATE -O0)
  if(SUITE_LAUNCHER)
    set_target_properties(${name}-tests PROPERTIES CROSSCOMPILING_EMULATOR "${SUITE_LAUNCHER}")
  endif()
  gtest_discover_tests(${name}-tests TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 120 LABELS ${name})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt */*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
