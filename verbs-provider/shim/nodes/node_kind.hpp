#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string_view>

#include "verbs-provider/shim/support/errors.hpp"

// The emulated device nodes of /dev/infiniband. A program that opens one gets the read end of a
// pipe, whose mode encodes the kind of node. So an open node is recognised after dup, fork and exec
// without a table. The kernel refuses every write and RDMA ioctl on it, so the shim need only
// examine calls that have failed. The holder of the write end can make the node readable, and sees
// POLLERR when its last copy closes.
namespace softhca::shim {

/// The mode that stat reports for a node, whether it is open or a plain file of the tree.
inline constexpr mode_t node_mode = S_IFCHR | DEFFILEMODE;

/// A kind of node, and how it behaves. The functions return what their system calls would.
struct NodeKind {
    std::string_view name_prefix;
    /// Called when a program finds such a node with stat.
    void (*on_stat)() = [] {};
    /// Returns the read end of a new, close-on-exec pipe. EAGAIN means that the node is busy.
    int (*open)(std::string_view name, int flags);
    ssize_t (*write)(int descriptor, ino_t pipe, const void* data, std::size_t size) =
        [](int, ino_t, const void*, std::size_t) { return fail<ssize_t>(EINVAL); };
    int (*ioctl)(int descriptor, ino_t pipe, unsigned long request,
                 void* argument) = [](int, ino_t, unsigned long, void*) { return fail(ENOTTY); };
};

extern const NodeKind uverbs_node;
extern const NodeKind rdma_cm_node;
extern const NodeKind umad_node;
extern const NodeKind issm_node;

// Each returns null for anything that is not an emulated node.
const NodeKind* kind_of_node(std::string_view name);
const NodeKind* kind_of_mode(mode_t mode);
const NodeKind* kind_of_descriptor(int descriptor, ino_t& pipe);

/// Without O_NONBLOCK, it waits while another process holds an issm node.
int open_node(const NodeKind& kind, std::string_view name, int flags);

/// Completes a read() of any descriptor that has returned `count`, since an umad node's pipe holds
/// only doorbells. Returns the result for the program, or nothing if it must read again.
std::optional<ssize_t> finish_umad_read(int descriptor, void* data, std::size_t size,
                                        ssize_t count);

}  // namespace softhca::shim
