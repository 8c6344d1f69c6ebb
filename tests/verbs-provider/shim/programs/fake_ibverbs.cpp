// A libibverbs of the future. It has every entry point, but no size in front of its contexts.

#include <infiniband/verbs.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>

namespace {

struct FakeBlock {
    std::array<void*, 64> front;
    ibv_context context;
};

struct FakeDeviceOps {
    std::array<void*, 5> front;
    FakeBlock* (*alloc_context)(ibv_device*, int, void*);
};

struct FakeDevice {
    ibv_device device;
    FakeDeviceOps* ops;
};

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
    struct stat node {};
    stat("/dev/infiniband/uverbs0", &node);
    static ibv_device* end_of_list = nullptr;
    *count = 0;
    return &end_of_list;
}

void ibv_free_device_list(ibv_device**) {}

ibv_context* ibv_open_device(ibv_device* device) {
    return &reinterpret_cast<FakeDevice*>(device)->ops->alloc_context(device, -1, nullptr)->context;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the real library's name
void* _verbs_init_and_alloc_context(ibv_device* device, int, size_t size) {
    auto* block = static_cast<FakeBlock*>(std::calloc(1, size));
    block->context.device = device;
    return block;
}

void verbs_set_ops() {}
void verbs_uninit_context() {}

// Nobody should go on to use a library whose contexts are a mystery.

void verbs_register_driver_99() {
    std::abort();
}

int ibv_close_device(ibv_context*) {
    std::abort();
}

ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_DISABLED;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp*) {
    std::abort();
}

int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t) {
    std::abort();
}

}  // extern "C"
