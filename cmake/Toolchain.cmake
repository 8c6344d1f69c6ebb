if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(SOFTHCA_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1")
else()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG")
endif()

# A unity build compiles each target as one file, so a precompiled header would be read only once.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CMAKE_UNITY_BUILD)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

# Most of this code is loaded into other people's processes, where it must not leak symbols.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the layout of an installation, so the parts find each other by relative paths:
# bin/softhca, and everything else in lib/softhca.
set(SOFTHCA_BIN_DIR ${PROJECT_BINARY_DIR}/bin)
set(SOFTHCA_LIB_DIR ${PROJECT_BINARY_DIR}/lib/softhca)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${SOFTHCA_LIB_DIR})

add_compile_definitions(SOFTHCA_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>
                    $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
# valgrind 3.19 gives up on any program that loads a library with Clang's DWARF 5.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fdebug-default-version=4>)
if(SOFTHCA_WERROR)
  add_compile_options(-Werror)
endif()
if(SOFTHCA_SANITIZE)
  add_compile_options(-fsanitize=${SOFTHCA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_compile_definitions(SOFTHCA_SANITIZED)
  add_link_options(-fsanitize=${SOFTHCA_SANITIZE})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/StaticRuntime.cmake)

find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(PkgConfig REQUIRED)
