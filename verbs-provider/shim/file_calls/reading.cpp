// The interposed calls that read from a descriptor. A read of a snapshot renews its value.

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

/// Returns `copy()`, which reads `source` at `*offset`, or at its own position if that is null.
template <typename Copy>
ssize_t renew_and_copy(int source, const off_t* offset, Copy copy) {
    if (!is_snapshot(source)) return copy();
    const int error = prepare_to_read(source, offset ? *offset : current_offset);
    return error != 0 ? fail<ssize_t>(error) : copy();
}

}  // namespace

extern "C" {

ssize_t read(int descriptor, void* data, size_t size) {
    for (;;) {
        const ssize_t count = renew_and_read(
            descriptor, current_offset, [=] { return SOFTHCA_NEXT(read)(descriptor, data, size); });
        if (const auto result = finish_umad_read(descriptor, data, size, count)) return *result;
    }
}

ssize_t pread(int descriptor, void* data, size_t size, off_t offset) {
    return renew_and_read(descriptor, offset,
                          [=] { return SOFTHCA_NEXT(pread)(descriptor, data, size, offset); });
}

ssize_t readv(int descriptor, const iovec* parts, int count) {
    return renew_and_read(descriptor, current_offset,
                          [=] { return SOFTHCA_NEXT(readv)(descriptor, parts, count); });
}

ssize_t preadv(int descriptor, const iovec* parts, int count, off_t offset) {
    return renew_and_read(descriptor, offset,
                          [=] { return SOFTHCA_NEXT(preadv)(descriptor, parts, count, offset); });
}

ssize_t preadv2(int descriptor, const iovec* parts, int count, off_t offset, int flags) {
    return renew_and_read(descriptor, offset, [=] {
        return SOFTHCA_NEXT(preadv2)(descriptor, parts, count, offset, flags);
    });
}

ssize_t sendfile(int sink, int source, off_t* offset, size_t size) noexcept {
    return renew_and_copy(source, offset,
                          [=] { return SOFTHCA_NEXT(sendfile)(sink, source, offset, size); });
}

ssize_t splice(int source, off_t* offset, int sink, off_t* sink_offset, size_t size,
               unsigned flags) {
    return renew_and_copy(source, offset, [=] {
        return SOFTHCA_NEXT(splice)(source, offset, sink, sink_offset, size, flags);
    });
}

ssize_t copy_file_range(int source, off_t* offset, int sink, off_t* sink_offset, size_t size,
                        unsigned flags) {
    return renew_and_copy(source, offset, [=] {
        return SOFTHCA_NEXT(copy_file_range)(source, offset, sink, sink_offset, size, flags);
    });
}

}  // extern "C"
}  // namespace softhca::shim
