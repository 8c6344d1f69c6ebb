// Prints how many devices libibverbs lists. It is built as a program, and as a plug-in.

#include <infiniband/verbs.h>

#include <cstdio>

extern "C" void count_devices() {
    int count = 0;
    if (ibv_device** list = ibv_get_device_list(&count)) ibv_free_device_list(list);
    std::printf("%d devices\n", count);
}

int main() {
    count_devices();
}
