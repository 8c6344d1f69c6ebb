# The transport's tests run on this too.
add_library(network-model STATIC network/network.cpp network/switch.cpp)
target_link_libraries(network-model PUBLIC transport)
softhca_export_headers(network-model)

# Only its headers, so that the command needs no further library.
find_path(SOFTHCA_TOML toml++/toml.h)
if(NOT SOFTHCA_TOML)  # Ubuntu 22.04 has no package of it
  message(WARNING "toml++ was not found, so `softhca study` is left out")
  add_library(study STATIC left_out/study.cpp)
  target_link_libraries(study PUBLIC network-model device report)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(study STATIC ${sources})
target_include_directories(study SYSTEM PRIVATE ${SOFTHCA_TOML})
target_compile_definitions(study PRIVATE TOML_ENABLE_FORMATTERS=0)
target_link_libraries(study PUBLIC network-model device report)
