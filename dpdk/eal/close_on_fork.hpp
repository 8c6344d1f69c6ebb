#pragma once

// A forked child never uses its parent's port. But its copies of the port's descriptors and
// mappings would keep a queue, an address or an XDP program in use after the port's owner has gone.
namespace softhca::dpdk {

/// Has each forked child close this descriptor, if it still is the same file. Returns it.
int close_on_fork(int descriptor);
/// Undoes that. A socket need not, but files without an inode of their own cannot be told apart.
void cancel_close_on_fork(int descriptor);

/// Leaves the socket's rings, which keep it open as a descriptor does, out of forked children.
void unmap_on_fork(int socket);

}  // namespace softhca::dpdk
