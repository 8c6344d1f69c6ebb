#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <string_view>

// Writes to one of the program's descriptors, which may be any kind of file. The shim uses this
// too, so it depends only on libc. It is async-signal-safe, and has no cancellation point.
namespace softhca::os {

/// While it lives, this thread's writes raise no signal. They only fail.
class NoWriteSignals {
public:
    NoWriteSignals() {
        sigset_t blocked;
        sigemptyset(&blocked);
        // With SIGTTOU blocked, a background process may write to its terminal.
        for (const int number : {SIGPIPE, SIGXFSZ, SIGTTOU}) sigaddset(&blocked, number);
        pthread_sigmask(SIG_BLOCK, &blocked, &saved_);
        sigpending(&pending_before_);
    }
    NoWriteSignals(const NoWriteSignals&) = delete;
    ~NoWriteSignals() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

    /// Discards the signal that a failed write has raised, unless the program already had one
    /// pending.
    void absorb(int error) const {
        const int number = error == EPIPE ? SIGPIPE : SIGXFSZ;
        if ((error != EPIPE && error != EFBIG) || sigismember(&pending_before_, number)) return;
        sigset_t raised;
        sigemptyset(&raised);
        sigaddset(&raised, number);
        const timespec at_once{};
        syscall(SYS_rt_sigtimedwait, &raised, nullptr, &at_once, _NSIG / CHAR_BIT);
    }

private:
    sigset_t saved_{};
    sigset_t pending_before_{};
};

/// Writes text without raising a signal, and waits for room only until a time-out. It leaves the
/// descriptor's flags alone, since other processes share them.
class BoundedWrite {
public:
    BoundedWrite(int descriptor, std::chrono::nanoseconds timeout)
        : descriptor_(descriptor), deadline_(now() + timeout) {
        struct stat status {};
        syscall(SYS_fstat, descriptor, &status);
        if (S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)) flags_ = 0;
    }
    BoundedWrite(const BoundedWrite&) = delete;
    ~BoundedWrite() {
        if (is_reopened_) syscall(SYS_close, descriptor_);
        errno = saved_errno_;
    }

    /// A short text and its ending go in one piece, so that the lines of several threads do not
    /// mix. Returns whether all was written.
    bool write(std::string_view text, std::string_view ending = {}) {
        while (!text.empty() || !ending.empty()) {
            if (!await_room()) return false;
            const long written = write_some(text, ending);
            if (written > 0) {
                const std::size_t of_text = std::min<std::size_t>(written, text.size());
                text.remove_prefix(of_text);
                ending.remove_prefix(written - of_text);
            } else if (written < 0 && flags_ != 0 && (errno == EOPNOTSUPP || errno == ENOSYS)) {
                reopen();
            } else if (written == 0 || (errno != EAGAIN && errno != EINTR) || now() >= deadline_) {
                if (written < 0) signals_.absorb(errno);
                return false;
            }
        }
        return true;
    }

private:
    static std::chrono::nanoseconds now() {
        timespec time{};
        clock_gettime(CLOCK_MONOTONIC, &time);
        return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    }

    bool await_room() const {
        for (;;) {
            const std::int64_t left = std::max<std::int64_t>((deadline_ - now()).count(), 0);
            timespec span{left / std::nano::den, left % std::nano::den};
            pollfd room{descriptor_, POLLOUT, 0};
            const long ready = syscall(SYS_ppoll, &room, 1, &span, nullptr, 0);
            // Under `ulimit -n 0` ppoll itself fails, so we then simply try the write.
            if (ready >= 0 || errno != EINTR) return ready != 0;
        }
    }

    /// Writes at most PIPE_BUF bytes, which a pipe takes without blocking once poll has found room.
    long write_some(std::string_view text, std::string_view ending) const {
        const std::size_t of_text = std::min<std::size_t>(text.size(), PIPE_BUF);
        const std::array parts{
            iovec{const_cast<char*>(text.data()), of_text},
            iovec{const_cast<char*>(ending.data()), std::min(ending.size(), PIPE_BUF - of_text)}};
        if (flags_ == 0) return syscall(SYS_writev, descriptor_, parts.data(), parts.size());
        return syscall(SYS_pwritev2, descriptor_, parts.data(), parts.size(), -1L, -1L,
                       long{flags_});
    }

    /// Terminals, FIFOs and the pipes of older kernels refuse RWF_NOWAIT, so we reopen the file
    /// with O_NONBLOCK. If that fails too, we rely on the room that poll has found.
    void reopen() {
        flags_ = 0;
        constexpr std::string_view folder = "/proc/thread-self/fd/";
        std::array<char, folder.size() + 12> path{};
        std::to_chars(std::copy(folder.begin(), folder.end(), path.begin()), path.end() - 1,
                      descriptor_);
        const long own = syscall(SYS_openat, AT_FDCWD, path.data(),
                                 O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        is_reopened_ = own >= 0;
        if (is_reopened_) descriptor_ = static_cast<int>(own);
    }

    int saved_errno_ = errno;
    NoWriteSignals signals_;
    int descriptor_;
    std::chrono::nanoseconds deadline_;
    int flags_ = RWF_NOWAIT;  ///< 0 for a file on a disk, which never blocks for good
    bool is_reopened_ = false;
};

/// How long a message waits for whoever reads standard error.
inline constexpr std::chrono::milliseconds message_timeout{50};

}  // namespace softhca::os
