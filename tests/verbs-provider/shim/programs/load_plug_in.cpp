// load-plug-in deep|apart|plain FILE: loads it with RTLD_DEEPBIND, into a new namespace or
// plainly, and has it count devices.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    const int flags = RTLD_NOW | (std::strcmp(argv[1], "deep") == 0 ? RTLD_DEEPBIND : 0);
    void* library = std::strcmp(argv[1], "apart") == 0 ? dlmopen(LM_ID_NEWLM, argv[2], flags)
                                                       : dlopen(argv[2], flags);
    if (const char* error = dlerror()) std::puts(error);
    if (!library) return 1;
    if (void* count = dlsym(library, "count_devices")) reinterpret_cast<void (*)()>(count)();
}
