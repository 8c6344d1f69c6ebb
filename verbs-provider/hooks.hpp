#pragma once

namespace softhca {

/// What the shim asks of the provider, which it loads when a program first looks for RDMA devices.
/// Any thread may call these, and several at once. They run with cancellation disabled, and see
/// the machine's own files: the shim redirects nothing for a thread that is inside one.
struct ProviderHooks {
    /// The absolute path of the tree that holds class/ and dev/, stable for the life of the
    /// process. Null once it has said why there is none.
    const char* (*sysfs_root)() noexcept;

    /// Called whenever a program looks at a uverbs node, as libibverbs does just before it matches
    /// drivers. It then holds the lock of its device list.
    void (*register_driver)() noexcept;
};

}  // namespace softhca

/// The provider's only exported symbol.
extern "C" [[gnu::visibility("default")]] const softhca::ProviderHooks* softhca_provider_hooks();
