#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <optional>

#include "os/function_ref.hpp"
#include "verbs-provider/boundary/live_names.hpp"

// A snapshot is a memfd that holds the value of a live attribute. As in sysfs, a read from the
// start of an open attribute gets its present value. Reads from further on get the rest of the same
// value.
namespace softhca::shim {

/// False in a program that has never had an attribute open.
bool any_snapshot_seen();
/// Knows only the snapshots that were inherited through exec, or have been noted.
bool is_snapshot(int descriptor);

/// Whether fcntl copies a descriptor with this command.
constexpr bool is_copying_command(int command) {
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC;
}

/// Notes that `copy` is a snapshot if `original` is one. Returns `copy`.
int note_copy(int original, int copy);
/// Notes a new descriptor if it is a snapshot, and returns whether it is. It costs a system call.
bool note_if_snapshot(int descriptor);

/// Empty unless `descriptor` refers to a snapshot.
std::optional<SnapshotOrigin> origin_of_snapshot(int descriptor);

/// As an offset, this means the descriptor's own position.
inline constexpr off_t current_offset = -1;

/// Returns `read_file()`, which reads the snapshot at `offset`, unless the attribute has no value.
ssize_t read_snapshot(int descriptor, off_t offset, os::FunctionRef<ssize_t()> read_file);

/// Renews a snapshot ahead of a read that may wait, or take locks. Returns 0 or the errno.
int prepare_to_read(int descriptor, off_t offset = current_offset);

/// Returns `read_file()`. If the descriptor is a snapshot, it is renewed first.
template <typename Read>
ssize_t renew_and_read(int descriptor, off_t offset, Read read_file) {
    return is_snapshot(descriptor) ? read_snapshot(descriptor, offset, read_file) : read_file();
}

}  // namespace softhca::shim
