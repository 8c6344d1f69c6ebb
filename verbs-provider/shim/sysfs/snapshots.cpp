#include "verbs-provider/shim/sysfs/snapshots.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <ctime>

#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/path.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"

namespace softhca::shim {
namespace {

/// The descriptor numbers that may be snapshots. close() need not remove one, since each read
/// checks a number that is in the set. Reads of other descriptors cost no extra system call.
class SnapshotNumbers {
public:
    bool any_seen() const { return any_seen_.load(std::memory_order_relaxed); }
    bool contains(unsigned number) const {
        return number < capacity &&
               (words_[number / 64].load(std::memory_order_relaxed) & bit_of(number)) != 0;
    }
    void add(unsigned number) {
        if (number >= capacity) return;
        any_seen_ = true;
        words_[number / 64] |= bit_of(number);
    }
    void remove(unsigned number) { words_[number / 64] &= ~bit_of(number); }

private:
    static constexpr unsigned capacity = 1 << 20;  ///< Linux's default `fs.nr_open`
    static std::uint64_t bit_of(unsigned number) { return std::uint64_t{1} << number % 64; }

    std::atomic<bool> any_seen_ = false;
    std::array<std::atomic<std::uint64_t>, capacity / 64> words_{};
};

constinit SnapshotNumbers snapshot_numbers;
/// A child of vfork shares those numbers, but has descriptors of its own.
constinit std::atomic<pid_t> owner_of_numbers = 0;

/// A memfd's name, as /proc shows it. Empty if it is another kind of file, or /proc is out of
/// reach.
std::string_view snapshot_name(int descriptor, PathBuffer& link) {
    constexpr std::string_view prefix = "/memfd:";
    path_of_descriptor(descriptor, link);
    std::string_view name = without_deleted_suffix(link.data());
    if (!name.starts_with(prefix)) return {};
    name.remove_prefix(prefix.size());
    return name;
}

/// Waits for another Renewal, but only for a second, since its process may have been stopped. A
/// read lock can only be the program's own, and is not waited for.
void lock_snapshot(int writer) {
    constexpr timespec pause{0, 100'000};
    for (int tries = 0; tries < 10'000; ++tries) {
        struct flock lock = {.l_type = F_WRLCK};
        if (fcntl(writer, F_OFD_SETLK, &lock) == 0) return;
        if (fcntl(writer, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_RDLCK) return;
        nanosleep(&pause, nullptr);
    }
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
        lock_snapshot(writer_);
        PathBuffer link{};
        if (const auto origin = SnapshotOrigin::parse(snapshot_name(writer_, link)))
            error_ = call_provider(&ProviderHooks::renew_snapshot, writer_, *origin);
        if (error_ != 0) SOFTHCA_NEXT(ftruncate)(writer_, 0);
    }
    Renewal(const Renewal&) = delete;
    ~Renewal() {
        const KeepErrno keep_errno;
        if (writer_ < 0) return;
        struct flock unlock = {.l_type = F_UNLCK};
        fcntl(writer_, F_OFD_SETLK, &unlock);  // closing would not do, if another thread has forked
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

[[gnu::constructor]] void find_inherited_snapshots() {
    const KeepErrno keep_errno;
    owner_of_numbers = getpid();
    pthread_atfork(nullptr, nullptr, [] { owner_of_numbers = getpid(); });

    // This uses raw system calls, since a sanitizer may not be ready yet. It goes by the links'
    // names, since fstat could block on a stalled file system.
    const auto call = SOFTHCA_NEXT(syscall);
    const long folder = call(SYS_openat, AT_FDCWD, "/proc/self/fd", O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    alignas(dirent) std::array<char, 1024> entries;
    for (long size = 0;
         (size = call(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
        for (long place = 0; place < size;) {
            const auto* entry = reinterpret_cast<const dirent*>(entries.data() + place);
            place += entry->d_reclen;
            if (entry->d_type != DT_LNK) continue;
            const auto number = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
            if (origin_of_snapshot(number)) snapshot_numbers.add(number);
        }
    }
    call(SYS_close, folder);
}

}  // namespace

bool any_snapshot_seen() {
    return snapshot_numbers.any_seen();
}

bool is_snapshot(int descriptor) {
    if (!snapshot_numbers.contains(descriptor)) return false;
    if (has_snapshot_mode(descriptor)) return true;
    if (getpid() == owner_of_numbers) snapshot_numbers.remove(descriptor);
    return false;
}

int note_copy(int original, int copy) {
    if (snapshot_numbers.contains(original)) snapshot_numbers.add(copy);
    return copy;
}

bool note_if_snapshot(int descriptor) {
    const bool found = has_snapshot_mode(descriptor);
    if (found) snapshot_numbers.add(descriptor);
    return found;
}

std::optional<SnapshotOrigin> origin_of_snapshot(int descriptor) {
    PathBuffer link{};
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
