# Only its headers, so that the command needs no further library.
find_path(SOFTHCA_TOML toml++/toml.h)
if(SOFTHCA_TOML)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(study STATIC ${sources})
  target_include_directories(study SYSTEM PRIVATE ${SOFTHCA_TOML})
  target_compile_definitions(study PRIVATE TOML_ENABLE_FORMATTERS=0)
else()  # Ubuntu 22.04 has no package of it
  message(WARNING "toml++ was not found, so `softhca study` is left out")
  add_library(study STATIC left_out/study.cpp)
endif()
target_link_libraries(study PUBLIC sim fabric plot tools-common)
softhca_export_headers(study)
