// load-plug-in deep|plain FILE: loads it, with RTLD_DEEPBIND or without, and has it count devices.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    void* library =
        dlopen(argv[2], RTLD_NOW | (std::strcmp(argv[1], "deep") == 0 ? RTLD_DEEPBIND : 0));
    if (const char* error = dlerror()) std::puts(error);
    if (!library) return 1;
    if (void* count = dlsym(library, "count_devices")) reinterpret_cast<void (*)()>(count)();
}
