#include "os/own_folder.hpp"

#include <dlfcn.h>
#include <link.h>

namespace softhca::os {

std::filesystem::path own_folder() {
    Dl_info symbol{};
    link_map* object = nullptr;
    dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&object),
            RTLD_DL_LINKMAP);
    const bool is_executable = *object->l_name == '\0';
    return std::filesystem::canonical(is_executable ? "/proc/self/exe" : object->l_name)
        .parent_path();
}

}  // namespace softhca::os
