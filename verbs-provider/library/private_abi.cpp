#include "verbs-provider/library/entry_points.hpp"

#include <dlfcn.h>

#include <string>

#include "os/error.hpp"

namespace softhca::library {
namespace {

// The private interface is versioned by the release that last changed it.
constexpr int oldest_private_abi = 34;
constexpr int newest_private_abi = 255;

std::string private_version(int abi) {
    return "IBVERBS_PRIVATE_" + std::to_string(abi);
}

std::string register_driver_name(int abi) {
    return "verbs_register_driver_" + std::to_string(abi);
}

int find_private_abi(void* handle) {
    for (int abi = oldest_private_abi; abi <= newest_private_abi; ++abi) {
        if (dlvsym(handle, register_driver_name(abi).c_str(), private_version(abi).c_str())) {
            return abi;
        }
    }
    throw os::Error(ENOSYS, "it has no verbs_register_driver of a known version");
}

template <typename Function>
void find(Function*& function, void* handle, const std::string& name, const std::string& version) {
    function = reinterpret_cast<Function*>(dlvsym(handle, name.c_str(), version.c_str()));
    if (!function) throw os::Error(ENOSYS, "it has no ", name, "@", version);
}

}  // namespace

EntryPoints find_entry_points(void* handle) {
    const int abi = find_private_abi(handle);
    const std::string version = private_version(abi);
    EntryPoints entries{};
    find(entries.register_driver, handle, register_driver_name(abi), version);
    find(entries.allocate_context, handle, "_verbs_init_and_alloc_context", version);
    find(entries.set_ops, handle, "verbs_set_ops", version);
    find(entries.uninit_context, handle, "verbs_uninit_context", version);
    find(entries.open_device, handle, "ibv_open_device", "IBVERBS_1.1");
    find(entries.close_device, handle, "ibv_close_device", "IBVERBS_1.1");
    find(entries.is_fork_initialized, handle, "ibv_is_fork_initialized", "IBVERBS_1.13");
    find(entries.qp_to_qp_ex, handle, "ibv_qp_to_qp_ex", "IBVERBS_1.6");
    find(entries.query_qp_data_in_order, handle, "ibv_query_qp_data_in_order", "IBVERBS_1.14");
    return entries;
}

}  // namespace softhca::library
