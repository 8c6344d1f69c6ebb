#include "verbs-provider/shim/snapshots.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "verbs-provider/shim/guest.hpp"
#include "verbs-provider/shim/next.hpp"
#include "verbs-provider/shim/path.hpp"
#include "verbs-provider/shim/provider.hpp"
#include "verbs-provider/shim/redirection.hpp"
#include "verbs-provider/shim/thread_state.hpp"

namespace softhca::shim {
namespace {

/// The descriptors that have been found to be no snapshots. A snapshot comes to a number only
/// through exec or as a copy, so closing needs no watching.
class OrdinaryDescriptors {
public:
    /// True for any that is negative, or beyond Linux's default `fs.nr_open`.
    bool contains(unsigned number) const {
        return number >= capacity ||
               (words_[number / 64].load(std::memory_order_relaxed) & bit_of(number)) != 0;
    }
    void add(unsigned number) { words_[number / 64] |= bit_of(number); }
    void remove(unsigned number) {
        if (number < capacity) words_[number / 64] &= ~bit_of(number);
    }

private:
    static constexpr unsigned capacity = 1 << 20;
    static std::uint64_t bit_of(unsigned number) { return std::uint64_t{1} << number % 64; }

    std::array<std::atomic<std::uint64_t>, capacity / 64> words_{};
};

constinit OrdinaryDescriptors ordinary_descriptors;

/// Its name, as /proc shows it. Empty if it is another kind of file, or /proc is out of reach.
std::string_view snapshot_name(int descriptor, FolderName& link) {
    constexpr std::string_view before = "/memfd:";
    constexpr std::string_view after = " (deleted)";
    name_folder(descriptor, link);
    std::string_view name = link.data();
    if (!name.starts_with(before) || !name.ends_with(after)) return {};
    name.remove_prefix(before.size());
    name.remove_suffix(after.size());
    return name;
}

/// Writes the present value into a snapshot, and keeps other threads and processes that share it
/// from doing so until it is destroyed. A snapshot whose attribute has no value is left empty.
class Renewal {
public:
    explicit Renewal(int descriptor) {
        const KeepErrno keep_errno;
        writer_ = SOFTHCA_NEXT(open)(link_to(descriptor).c_str(), O_RDWR | O_CLOEXEC);
        if (writer_ < 0) {
            error_ = errno == ENOENT ? ENODEV : errno;  // /proc is gone after chroot
            return;
        }
        while (flock(writer_, LOCK_EX) < 0 && errno == EINTR) continue;
        FolderName link{};
        if (const auto origin = SnapshotOrigin::parse(snapshot_name(writer_, link)))
            error_ = renew_snapshot(writer_, *origin);
        if (error_ != 0) SOFTHCA_NEXT(ftruncate)(writer_, 0);
    }
    Renewal(const Renewal&) = delete;
    ~Renewal() {
        const KeepErrno keep_errno;
        if (writer_ < 0) return;
        flock(writer_, LOCK_UN);  // closing would not do, if another thread has forked
        SOFTHCA_NEXT(close)(writer_);
    }

    int error() const { return error_; }

private:
    os::SignalDeferral deferral_{&this_thread};
    NoCancellation no_cancellation_;
    int writer_ = -1;
    int error_ = 0;
};

bool is_at_start(int descriptor, off_t offset) {
    return (offset == current_offset ? lseek(descriptor, 0, SEEK_CUR) : offset) == 0;
}

[[gnu::noinline]] bool has_snapshot_mode(int descriptor) {
    const KeepErrno keep_errno;
    struct stat status {};
    return SOFTHCA_NEXT(syscall)(SYS_fstat, descriptor, &status) == 0 &&
           status.st_mode == snapshot_mode && status.st_nlink == 0;
}

}  // namespace

bool is_snapshot(int descriptor) {
    if (ordinary_descriptors.contains(descriptor)) return false;
    if (has_snapshot_mode(descriptor)) return true;
    ordinary_descriptors.add(descriptor);
    return false;
}

int note_copy(int descriptor) {
    ordinary_descriptors.remove(descriptor);
    return descriptor;
}

std::optional<SnapshotOrigin> origin_of_snapshot(int descriptor) {
    FolderName link{};
    return SnapshotOrigin::parse(snapshot_name(descriptor, link));
}

ssize_t read_snapshot(int descriptor, off_t offset, os::FunctionRef<ssize_t()> read_file) {
    if (!is_at_start(descriptor, offset)) return read_file();
    const Renewal renewal(descriptor);
    return renewal.error() != 0 ? fail<ssize_t>(renewal.error()) : read_file();
}

int prepare_to_read(int descriptor, off_t offset) {
    if (!is_snapshot(descriptor) || !is_at_start(descriptor, offset)) return 0;
    return Renewal(descriptor).error();
}

}  // namespace softhca::shim
