#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string_view>

// A stand-in is what a program gets when it opens a node of /dev/infiniband: the read end of a pipe
// whose mode names its kind. So it is recognised after dup, fork and exec, with no table to keep,
// and the kernel refuses every write and RDMA ioctl on it: only calls that fail need a second look.
// Whoever keeps the write end can make it readable, and sees POLLERR when its last copy closes.
namespace softhca::shim {

/// What a node passes for, be it open or a plain file of the tree.
inline constexpr mode_t node_mode = S_IFCHR | DEFFILEMODE;

/// A kind of node, and how it behaves. The functions return what their system calls would.
struct NodeKind {
    std::string_view name_prefix;
    /// Called when a program finds such a node with stat.
    void (*noticed)();
    /// Returns the read end of a new, close-on-exec pipe. EAGAIN means that the node is taken.
    int (*open)(std::string_view name, int flags);
    ssize_t (*write)(int descriptor, ino_t pipe, const void* data, std::size_t size);
    int (*ioctl)(int descriptor, ino_t pipe, unsigned long request, void* argument);
};

extern const NodeKind uverbs_node;
extern const NodeKind rdma_cm_node;
extern const NodeKind umad_node;
extern const NodeKind issm_node;

// Each gives null for anything that is not ours.
const NodeKind* kind_of_node(std::string_view name);
const NodeKind* kind_of_mode(mode_t mode);
const NodeKind* kind_of_descriptor(int descriptor, ino_t& pipe);

/// Without O_NONBLOCK, it waits for a node that is taken.
int open_stand_in(const NodeKind& kind, std::string_view name, int flags);

}  // namespace softhca::shim
