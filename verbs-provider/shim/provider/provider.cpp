#include "verbs-provider/shim/provider/provider.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "os/bounded_write.hpp"
#include "verbs-provider/boundary/hooks.hpp"
#include "verbs-provider/shim/memory/heap_calls.hpp"
#include "verbs-provider/shim/memory/memory_changes.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/path.hpp"
#include "verbs-provider/shim/support/thread_state.hpp"

namespace softhca::shim {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local bool visiting_provider = false;

class ProviderVisit {
public:
    ProviderVisit() { visiting_provider = true; }
    ProviderVisit(const ProviderVisit&) = delete;
    ~ProviderVisit() { visiting_provider = false; }

private:
    os::SignalDeferral deferral_{&this_thread};
    KeepErrno keep_errno_;
    NoCancellation no_cancellation_;
};

const ProviderHooks* load_hooks() {
    Dl_info shim{};
    dladdr(reinterpret_cast<void*>(&load_hooks), &shim);
    Path<PATH_MAX> path;
    (path += shim.dli_fname).go_up();
    path += "/libsofthca-verbs.so";
    void* provider = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = provider ? dlsym(provider, "softhca_provider_hooks") : nullptr;
    if (!entry) return nullptr;
    const ProviderHooks* found = reinterpret_cast<decltype(&softhca_provider_hooks)>(entry)();
    const auto state = reinterpret_cast<std::uintptr_t>(&this_thread);
    device::MemoryObserver& observer =
        found->start(static_cast<std::ptrdiff_t>(state - os::thread_identity()));
    memory_observer = &observer;
    if (has_opened_userfaultfd) observer.note_userfaultfd();
    observe_heap(observer);
    return found;
}

std::atomic<const ProviderHooks*> loaded;

// Threads may race to load it, to the same effect. A lock of ours could deadlock with the loader's.
const ProviderHooks* hooks() {
    static std::atomic<bool> failed;
    if (loaded || failed) return loaded;
    if (const ProviderHooks* found = load_hooks()) return loaded = found;
    if (!failed.exchange(true)) {
        const char* cause = dlerror();
        os::BoundedWrite out(STDERR_FILENO, os::message_patience);
        out.write("softhca: no device, because the provider cannot be loaded: ");
        out.write(cause ? cause : "", "\n");
    }
    return nullptr;
}

}  // namespace

bool inside_provider() {
    return visiting_provider;
}

int first_hidden_descriptor(unsigned first, unsigned last) {
    const ProviderHooks* provider = loaded;
    return provider ? provider->first_hidden_descriptor(first, last) : -1;
}

void amend_interfaces(ifaddrs* list) {
    const ProviderVisit visit;
    if (const ProviderHooks* provider = hooks()) provider->amend_interfaces(list);
}

const char* sysfs_root() {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider ? provider->sysfs_root() : nullptr;
}

void register_driver() {
    const ProviderVisit visit;
    if (const ProviderHooks* provider = hooks()) provider->register_driver();
}

int refresh_attribute(int descriptor, const char* path) {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider ? provider->refresh_attribute(descriptor, path) : 0;
}

int renew_snapshot(int writer, const SnapshotOrigin& origin) {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider ? provider->renew_snapshot(writer, origin) : 0;
}

bool is_removed_node(std::string_view node) {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider && provider->is_removed_node(node);
}

int open_completion_channel() {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider ? provider->open_completion_channel() : -ENODEV;
}

int query_gid(ino_t node, std::uint32_t index, ib_uverbs_gid_entry& entry) {
    const ProviderVisit visit;
    const ProviderHooks* provider = loaded;
    return provider ? provider->query_gid(node, index, entry) : EPROTONOSUPPORT;
}

int open_cm_channel() {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider ? provider->open_cm_channel() : -ENODEV;
}

// No ProviderVisit, whose destructor a cancelled thread would skip.
int write_cm_command(int channel, ino_t pipe, const void* data, std::size_t size) {
    const KeepErrno keep_errno;
    const ProviderHooks* provider = loaded;
    return provider ? provider->write_cm_command(channel, pipe, data, size) : EINVAL;
}

void note_new_session() {
    const ProviderVisit visit;
    if (const ProviderHooks* provider = loaded) provider->note_new_session();
}

int open_mad_node(std::string_view name, int flags) {
    const ProviderVisit visit;
    const ProviderHooks* provider = hooks();
    return provider ? provider->open_mad_node(name, flags) : -ENODEV;
}

ssize_t read_mad_node(int reader, ino_t pipe, void* data, std::size_t size) {
    const ProviderVisit visit;
    const ProviderHooks* provider = loaded;
    return provider ? provider->read_mad_node(reader, pipe, data, size) : -EBADF;
}

ssize_t write_mad_node(int reader, ino_t pipe, const void* data, std::size_t size) {
    const ProviderVisit visit;
    const ProviderHooks* provider = loaded;
    return provider ? provider->write_mad_node(reader, pipe, data, size) : -EBADF;
}

int control_mad_node(int reader, ino_t pipe, unsigned long request, void* argument) {
    const ProviderVisit visit;
    const ProviderHooks* provider = loaded;
    return provider ? provider->control_mad_node(reader, pipe, request, argument) : -EBADF;
}

}  // namespace softhca::shim
