// Ways in which a process can lose what is around it: its files, its main thread and its daemon.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/ipc/protocol.hpp"
#include "os/error.hpp"
#include "os/unix_socket.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

/// Into a folder that has been removed, and so stays empty. It takes root.
inline void enter_empty_root() {
    std::string folder = std::filesystem::temp_directory_path() / "root-XXXXXX";
    must(error_of(mkdtemp(folder.data())), "mkdtemp");
    os::check(chdir(folder.c_str()), "chdir");
    rmdir(folder.c_str());
    os::check(chroot("."), "chroot");
}

inline bool may_change_root() {
    return chroot("/") == 0;
}

/// In a new process, runs `first` on the main thread, which then ends, and `then` on another.
/// Returns the wait status, which is 0 if the process ended by itself with no failure.
inline int run_past_main_thread(const std::function<void()>& first,
                                const std::function<void()>& then) {
    const auto survive = [&] {
        EXPECT_TRUE(eventually([] { return access("/proc/self/fd/0", F_OK) != 0; }));
        EXPECT_NO_THROW(then());
        std::fflush(nullptr);
        if (::testing::Test::HasFailure()) _exit(1);
    };
    pid_t child = 0;
    std::fflush(nullptr);
    // The thread that forks is the child's main thread, and it can end without unwinding a test.
    std::thread([&] {
        child = fork();
        if (child != 0) return;
        first();
        std::thread(survive).detach();
    }).join();
    int status = -1;
    if (!eventually([&] { return waitpid(child, &status, WNOHANG) == child; }))
        kill(child, SIGKILL);
    return status;
}

/// Kills the fabric's daemon, and takes its place without ever answering.
class SilentDaemon {
public:
    SilentDaemon() {
        const fabric::FabricFolder folder(fabric::Settings::from_environment());
        const char* name = fabric::protocol::daemon_socket_name;
        ucred daemon{};
        socklen_t size = sizeof daemon;
        os::check(getsockopt(os::connect_in(folder.state(), name).get(), SOL_SOCKET, SO_PEERCRED,
                             &daemon, &size),
                  "finding the daemon");
        listener_ = os::listen_in(folder.state(), name);
        kill(daemon.pid, SIGKILL);
    }

    void await_callers(std::size_t count) {
        while (callers_.size() < count) {
            if (!is_readable(listener_.get(), default_limit)) must(ETIMEDOUT, "awaiting a caller");
            callers_.push_back(os::accept_from(listener_));
        }
    }

    /// Whether none of them has given up yet.
    bool is_awaited() const {
        return std::ranges::none_of(callers_, [](const os::Descriptor& caller) {
            pollfd hang_up{caller.get(), POLLRDHUP, 0};
            return poll(&hang_up, 1, 0) != 0;
        });
    }

private:
    std::vector<os::Descriptor> callers_;
    os::Descriptor listener_;
};

}  // namespace softhca::tests
