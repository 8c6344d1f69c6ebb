#include "verbs-provider/library/driver.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <mutex>
#include <new>

#include "os/log.hpp"
#include "os/text.hpp"
#include "verbs-provider/library/calibration.hpp"
#include "verbs-provider/library/verbs_objects.hpp"

namespace softhca::library {
namespace {

// Written once, before the library learns of the functions that read it.
struct {
    Driver driver;
    EntryPoints entries;
    Calibration calibration;
} registered;

bool match_device(SysfsDevice* device) {
    return registered.driver.matches(device->name.data());
}

Device* alloc_device(SysfsDevice*) {
    return new (std::nothrow) Device{};
}

void uninit_device(Device* device) {
    delete device;
}

void free_block(ContextBlock* block) {
    const int saved = errno;
    registered.entries.uninit_context(block);
    std::free(block);
    errno = saved;
}

ContextBlock* alloc_context(ibv_device* device, int command_fd, void*) {
    const std::size_t offset = registered.calibration.context_offset;
    ContextBlock* block = registered.entries.allocate_context(
        device, command_fd, offset + sizeof(ContextTail), nullptr, 0);
    if (!block) return nullptr;
    registered.entries.set_ops(block, &registered.calibration.table);

    auto& tail = *reinterpret_cast<ContextTail*>(reinterpret_cast<std::byte*>(block) + offset);
    tail.state = registered.driver.open(device->name, &tail.context);
    if (tail.state) return block;
    tail.context.async_fd = -1;
    free_block(block);
    return nullptr;
}

void free_context(ibv_context* context) {
    registered.driver.close(context);
    context->async_fd = -1;
    free_block(reinterpret_cast<ContextBlock*>(reinterpret_cast<std::byte*>(context) -
                                               registered.calibration.context_offset));
}

// The library's ibv_port_attr may be shorter than ours, or longer; it has zeroed it.
int query_port_to_size(ibv_context* context, std::uint8_t port, ibv_port_attr* result) {
    ibv_port_attr whole{};
    if (const int error = registered.driver.ops.query_port(context, port, &whole)) return error;
    std::memcpy(result, &whole, std::min(sizeof whole, registered.calibration.port_attr_size));
    return 0;
}

constexpr DeviceOps device_ops{
    .name = "softhca",
    .lowest_kernel_abi = 0,
    .highest_kernel_abi = std::numeric_limits<std::uint32_t>::max(),
    .match_device = match_device,
    .alloc_context = alloc_context,
    .alloc_device = alloc_device,
    .uninit_device = uninit_device,
};

const char* path_of(void* handle) {
    link_map* object = nullptr;
    dlinfo(handle, RTLD_DI_LINKMAP, &object);
    return object->l_name;
}

void calibrate_and_register(void* handle, const Driver& driver) try {
    Ops ops = driver.ops;
    if (ops.query_port) ops.query_port = query_port_to_size;
    registered.driver = driver;
    registered.entries = find_entry_points(handle);
    registered.calibration = calibrate(registered.entries, ops, free_context);
    registered.entries.register_driver(&device_ops);
} catch (const std::exception& error) {
    os::warn(os::text("softhca: no device, because ", path_of(handle), " cannot be calibrated: ",
                      error.what(), " (use the libibverbs of rdma-core 39 to 65)"));
}

}  // namespace

void register_driver(const Driver& driver) noexcept {
    // Never closed: the library now holds our pointers, and we hold its.
    void* handle = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) return;
    static std::once_flag once;
    std::call_once(once, calibrate_and_register, handle, driver);
}

void keep_in_children(const void* address, std::size_t length) {
    if (registered.entries.is_fork_initialized() != IBV_FORK_ENABLED) return;
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) % getpagesize();
    void* page = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) - offset);
    madvise(page, offset + length, MADV_DOFORK);
}

void mark_extended(QpHead& head) {
    head.set_extended_flag(registered.calibration.qp_flag_offset);
}

}  // namespace softhca::library
