#include "verbs-provider/shim/provider/provider.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "os/bounded_write.hpp"
#include "verbs-provider/shim/memory/heap_calls.hpp"
#include "verbs-provider/shim/memory/memory_changes.hpp"
#include "verbs-provider/shim/provider/fork_path.hpp"
#include "verbs-provider/shim/support/path.hpp"

namespace softhca::shim {
namespace {

template <auto value, typename Result, typename... Parameters>
Result always(Parameters...) noexcept {
    return static_cast<Result>(value);
}

constexpr ProviderHooks without_provider{
    .first_hidden_descriptor = always<-1>,
    .await_delayed_acks = always<0>,
    .amend_interfaces = always<0>,
    .sysfs_root = always<nullptr>,
    .register_driver = always<0>,
    .refresh_attribute = always<0>,
    .renew_snapshot = always<0>,
    .is_removed_node = always<false>,
    .open_completion_channel = always<-ENODEV>,
    .query_gid = always<EPROTONOSUPPORT>,
    .open_cm_channel = always<-ENODEV>,
    .write_cm_command = always<EINVAL>,
    .note_new_session = always<0>,
    .open_mad_node = always<-ENODEV>,
    .read_mad_node = always<-EBADF>,
    .write_mad_node = always<-EBADF>,
    .control_mad_node = always<-EBADF>,
};

constinit std::atomic<const ProviderHooks*> provider_hooks = &without_provider;

/// The provider lies in the same folder as the shim. Returns null if it cannot be loaded.
const ProviderHooks* start_provider() {
    Dl_info shim{};
    dladdr(reinterpret_cast<void*>(&start_provider), &shim);
    Path<PATH_MAX> path;
    (path += shim.dli_fname).go_up();
    path += "/libsofthca-verbs.so";
    void* provider = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = provider ? dlsym(provider, "softhca_provider_hooks") : nullptr;
    if (!entry) return nullptr;
    const ProviderHooks* found = reinterpret_cast<decltype(&softhca_provider_hooks)>(entry)();
    const auto state = reinterpret_cast<std::uintptr_t>(&this_thread);
    device::MemoryObserver& observer =
        found->start(static_cast<std::ptrdiff_t>(state - os::thread_identity()), fork_path());
    memory_observer = &observer;
    if (has_opened_userfaultfd) observer.note_userfaultfd();
    observe_heap(observer);
    return found;
}

}  // namespace

const ProviderHooks& current_hooks() {
    return *provider_hooks;
}

// Threads may race to load it, with the same result. A lock here could deadlock with the loader's.
const ProviderHooks& load_hooks() {
    static std::atomic<bool> failed;
    if (provider_hooks != &without_provider || failed) return *provider_hooks;
    if (const ProviderHooks* found = start_provider()) return *(provider_hooks = found);
    if (!failed.exchange(true)) {
        const char* cause = dlerror();
        os::BoundedWrite out(STDERR_FILENO, os::message_timeout);
        out.write("softhca: no device, because the provider cannot be loaded: ");
        out.write(cause ? cause : "", "\n");
    }
    return without_provider;
}

}  // namespace softhca::shim
