#include "fabric/ipc/daemon_connection.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "os/own_folder.hpp"

namespace softhca::fabric {
namespace {

using protocol::daemon_program;

/// Starts the daemon in a new session. It inherits two descriptors, and nothing else: no
/// environment, signal mask or working folder.
class DetachedSpawn {
public:
    DetachedSpawn(const os::Descriptor& client, const os::Descriptor& state)
        : client_(duplicate_above_targets(client)), state_(duplicate_above_targets(state)) {
        sigset_t signals;
        posix_spawnattr_init(&attributes_);
        sigfillset(&signals);
        posix_spawnattr_setsigdefault(&attributes_, &signals);
        sigemptyset(&signals);
        posix_spawnattr_setsigmask(&attributes_, &signals);
        posix_spawnattr_setflags(
            &attributes_, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

        posix_spawn_file_actions_init(&actions_);
        for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
            posix_spawn_file_actions_addopen(&actions_, standard, "/dev/null", O_RDWR, 0);
        }
        posix_spawn_file_actions_adddup2(&actions_, client_.get(),
                                         protocol::first_client_descriptor);
        posix_spawn_file_actions_adddup2(&actions_, state_.get(),
                                         protocol::state_folder_descriptor);
        posix_spawn_file_actions_addclosefrom_np(&actions_, first_unused);
        posix_spawn_file_actions_addchdir_np(&actions_, "/");
    }
    ~DetachedSpawn() {
        posix_spawn_file_actions_destroy(&actions_);
        posix_spawnattr_destroy(&attributes_);
    }

    /// The daemon forks at once, so this waits only briefly and leaves the caller no child.
    void run(std::string program, std::string role, std::string fabric) const {
        const std::array<char*, 4> arguments{program.data(), role.data(), fabric.data(), nullptr};
        const std::array<char*, 1> environment{};
        pid_t child = 0;
        errno = posix_spawn(&child, program.c_str(), &actions_, &attributes_, arguments.data(),
                            environment.data());
        // This must not be thrown as EAGAIN, on which the caller would try again.
        if (errno == EAGAIN) throw os::Error(ENOMEM, "cannot start ", program, ": see `ulimit -u`");
        os::check(-errno, "cannot start ", program);
        int status = 0;  // stays 0 if the application reaps the child first
        while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
        if (status != 0) throw os::Error(ENOEXEC, program, " failed to start; run it to see why");
    }

private:
    static constexpr int first_unused = protocol::state_folder_descriptor + 1;

    static os::Descriptor duplicate_above_targets(const os::Descriptor& original) {
        return os::Descriptor(os::check(fcntl(original.get(), F_DUPFD_CLOEXEC, first_unused),
                                        "cannot start the daemon"));
    }

    os::Descriptor client_;
    os::Descriptor state_;
    posix_spawnattr_t attributes_{};
    posix_spawn_file_actions_t actions_{};
};

/// The daemon inherits its end of the connection, so the caller need not wait for it to listen.
os::Descriptor start_daemon(const FabricFolder& folder, const char* role) {
    std::array<int, 2> ends{};
    os::check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()),
              "cannot start the daemon");
    os::Descriptor ours(ends[0]);
    const os::Descriptor theirs(ends[1]);
    DetachedSpawn(theirs, folder.state())
        .run(library_folder() / daemon_program, role, folder.path());
    return ours;
}

}  // namespace

std::filesystem::path library_folder() {
    const std::filesystem::path own = os::own_folder();
    // This code is linked into the provider, the command and the test programs.
    for (const auto& folder : {own, own.parent_path() / "lib/softhca",
                               own.parent_path().parent_path() / "lib/softhca"}) {
        if (access((folder / daemon_program).c_str(), F_OK) == 0) return folder;
    }
    throw os::Error(ENOENT, "cannot find lib/softhca/", daemon_program, " from ", own,
                    ": build or install all of softhca");
}

DaemonConnection::DaemonConnection(const FabricFolder& folder)
    : fabric_(folder.path()),
      socket_(os::connect_in(folder.state(), protocol::daemon_socket_name)) {
    if (!socket_) socket_ = start_daemon(folder, "fabric");
}

DaemonConnection DaemonConnection::to_new_keeper(const FabricFolder& folder,
                                                 std::chrono::seconds timeout) {
    DaemonConnection keeper;
    keeper.fabric_ = folder.path();
    keeper.socket_ = start_daemon(folder, "port");
    keeper.timeout_ = timeout;
    return keeper;
}

void DaemonConnection::stop(const FabricFolder& folder) {
    using namespace std::chrono_literals;
    DaemonMessage::send(socket_.get(), protocol::Stop{});
    // Removing thousands of files can take long. The daemon removes its socket first, which shows
    // that it is at work and not stuck.
    pollfd readable{socket_.get(), POLLIN, 0};
    if (poll(&readable, 1, static_cast<int>(timeout_ / 1ms)) == 0) {
        const bool has_begun =
            faccessat(folder.state().get(), protocol::daemon_socket_name, F_OK, 0) != 0;
        timeout_ = has_begun ? 5min : 0s;
    }
    await_answer();
}

bool DaemonConnection::is_open() const {
    pollfd hang_up{socket_.get(), POLLRDHUP, 0};
    return socket_ && poll(&hang_up, 1, 0) <= 0;
}

DaemonMessage DaemonConnection::await_answer() {
    using std::chrono::steady_clock;
    const auto deadline = steady_clock::now() + timeout_;
    DaemonMessage answer;
    os::Transfer outcome = os::Transfer::closed;
    while ((outcome = answer.receive(socket_.get())) == os::Transfer::would_block) {
        const auto left =
            std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
        if (left.count() <= 0) {
            socket_ = {};  // or a late answer would be taken for the next one
            throw os::Error(ETIMEDOUT, "the daemon of ", fabric_,
                            " does not answer: resume or kill it, or choose another --fabric");
        }
        pollfd readable{socket_.get(), POLLIN, 0};
        poll(&readable, 1, static_cast<int>(left.count()));
    }
    if (outcome == os::Transfer::closed) {
        socket_ = {};
        throw os::Error(EAGAIN, "the daemon of ", fabric_, " hung up");
    }
    if (!answer.header().is_of_this_version() && !answer.as<protocol::Stopped>()) {
        throw os::Error(EPROTO, "the daemon of ", fabric_, " is of version ",
                        answer.header().version.view(), ", and this is version ",
                        MessageHeader().version.view(),
                        ": run 'softhca down', or choose another --fabric");
    }
    if (const auto error = answer.as<protocol::ErrorReply>()) {
        throw os::Error(error->code, error->reason.view());
    }
    return answer;
}

}  // namespace softhca::fabric
