#pragma once

#include <sys/types.h>

#include <cstddef>

struct ifaddrs;

namespace softhca {

/// What the shim asks of the provider, which it loads when a program first looks for RDMA devices.
/// Any thread may call these, and several at once. They run with cancellation disabled, and see
/// the machine's own files: the shim redirects nothing for a thread that is inside one.
struct ProviderHooks {
    /// The lowest of the provider's own descriptors in a range, or -1. Async-signal-safe.
    int (*first_hidden_descriptor)(unsigned first, unsigned last) noexcept;

    /// Makes a list from getifaddrs agree with the devices.
    void (*amend_interfaces)(ifaddrs* list) noexcept;

    /// The absolute path of the tree that holds class/ and dev/, stable for the life of the
    /// process. Null once it has said why there is none.
    const char* (*sysfs_root)() noexcept;

    /// Called whenever a program looks at a uverbs node, as libibverbs does just before it matches
    /// drivers. It then holds the lock of its device list.
    void (*register_driver)() noexcept;

    /// The read end of a new rdma_cm event channel, or minus the errno.
    int (*open_cm_channel)() noexcept;
    /// `pipe` is the channel's inode.
    /// Returns 0 or the errno. Unlike the others, it may wait, and be cancelled meanwhile.
    int (*write_cm_command)(int channel, ino_t pipe, const void* data, std::size_t size);
    /// Called after setsid and daemon.
    void (*note_new_session)() noexcept;
};

}  // namespace softhca

/// The provider's only exported symbol.
extern "C" [[gnu::visibility("default")]] const softhca::ProviderHooks* softhca_provider_hooks();
