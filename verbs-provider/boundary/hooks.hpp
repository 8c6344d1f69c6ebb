#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

struct ib_uverbs_gid_entry;
struct ifaddrs;

namespace softhca {

namespace device {
class MemoryObserver;
}

struct SnapshotOrigin;

/// What the shim asks of the provider, which it loads when a program first looks for RDMA devices.
/// Any thread may call these, and several at once. They run with cancellation disabled, and see
/// the machine's own files: the shim redirects nothing for a thread that is inside one.
struct ProviderHooks {
    /// Called before any other hook, with the shim's os::ThreadState::offset and its
    /// fork_path(). The shim reports the
    /// program's memory calls to the observer that it returns.
    device::MemoryObserver& (*start)(std::ptrdiff_t thread_state_offset,
                                     const char* fork_path) noexcept;

    /// The lowest of the provider's own descriptors in a range, or -1. Async-signal-safe.
    int (*first_hidden_descriptor)(unsigned first, unsigned last) noexcept;

    /// Called before _exit. Async-signal-safe.
    void (*await_delayed_acks)() noexcept;

    /// Makes a list from getifaddrs agree with the devices.
    void (*amend_interfaces)(ifaddrs* list) noexcept;

    /// The absolute path of the sysfs tree, which holds class/ and dev/ and never moves. Returns
    /// null, after a message, if there is none.
    const char* (*sysfs_root)() noexcept;

    /// Called whenever a program looks at a uverbs node, as libibverbs does just before it matches
    /// drivers. It then holds the lock of its device list.
    void (*register_driver)() noexcept;

    /// Called with a file of the tree that has just been opened, and its canonical path, if its
    /// name is among the live_names. Returns 0, or the errno with which the open must fail.
    int (*refresh_attribute)(int descriptor, const char* path) noexcept;
    /// Writes an attribute's present value into its snapshot. Returns 0, or the errno with which
    /// a read must fail.
    int (*renew_snapshot)(int writer, const SnapshotOrigin& origin) noexcept;
    /// Whether a name in /dev/infiniband must seem absent for now.
    bool (*is_removed_node)(std::string_view node) noexcept;

    /// The descriptor of a new completion channel, or minus the errno.
    int (*open_completion_channel)() noexcept;
    /// `node` is the inode of an open device's uverbs node. Returns 0 or the errno, which is
    /// ENODATA for an empty entry and EINVAL past the last.
    int (*query_gid)(ino_t node, std::uint32_t index, ib_uverbs_gid_entry& entry) noexcept;

    /// The read end of a new rdma_cm event channel, or minus the errno.
    int (*open_cm_channel)() noexcept;
    /// `pipe` is the channel's inode.
    /// Returns 0 or the errno. Unlike the others, it may wait, and be cancelled meanwhile.
    int (*write_cm_command)(int channel, ino_t pipe, const void* data, std::size_t size);
    /// Called after setsid and daemon.
    void (*note_new_session)() noexcept;

    // The hooks for umadN and issmN fail with minus the errno, and never wait for a message.
    /// Returns the read end of a pipe, or -EAGAIN if another process holds the issm node.
    int (*open_mad_node)(std::string_view name, int flags) noexcept;
    /// Called when a read of the pipe has returned a doorbell byte or end-of-file. A result of 0
    /// asks the shim to read the pipe again.
    ssize_t (*read_mad_node)(int reader, ino_t pipe, void* data, std::size_t size) noexcept;
    ssize_t (*write_mad_node)(int reader, ino_t pipe, const void* data, std::size_t size) noexcept;
    int (*control_mad_node)(int reader, ino_t pipe, unsigned long request, void* argument) noexcept;
};

}  // namespace softhca

/// The provider's only exported symbol.
extern "C" [[gnu::visibility("default")]] const softhca::ProviderHooks* softhca_provider_hooks();
