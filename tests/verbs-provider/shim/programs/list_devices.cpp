// list-devices LIBRARY: loads that libibverbs late and privately, as plug-ins do, and lists twice.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdio>
#include <span>

int main(int argc, char** argv) {
    void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : nullptr;
    if (!library) return 1;
    const auto get_list =
        reinterpret_cast<decltype(&ibv_get_device_list)>(dlsym(library, "ibv_get_device_list"));
    const auto free_list =
        reinterpret_cast<decltype(&ibv_free_device_list)>(dlsym(library, "ibv_free_device_list"));
    for (int round = 0; round < 2; ++round) {
        int count = 0;
        ibv_device** list = get_list(&count);
        std::printf("devices:");
        for (const ibv_device* device : std::span(list, count)) std::printf(" %s", device->name);
        std::printf("\n");
        if (list) free_list(list);
    }
}
