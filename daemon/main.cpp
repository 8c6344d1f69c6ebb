// softhca-daemon fabric|port FOLDER. Clients start it (see device/client/daemon_connection.cpp),
// already in a session of its own and with nothing of theirs but two descriptors.

#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <functional>

#include "daemon/daemon.hpp"
#include "daemon/keeper.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"

namespace softhca::fabric {
namespace {

void leave_parent() {
    const pid_t child = fork();
    // Not as EAGAIN, which tells a client to try again.
    if (child < 0) throw os::Error(ENOMEM, "the daemon cannot fork: see `ulimit -u`");
    if (child != 0) _exit(EXIT_SUCCESS);
}

/// The daemon serves the whole fabric, so the limits of whoever started it are no measure for it.
void relax_limits() {
    for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_STACK,
                                RLIMIT_CPU, RLIMIT_NPROC}) {
        rlimit limit{};
        getrlimit(resource, &limit);
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
    // The write then fails, and the client is told why.
    std::signal(SIGXFSZ, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
}

/// Root joins another user's fabric as a guest, and leaves no process of root's in it.
void become_owner_of(const os::Descriptor& folder) {
    struct stat status {};
    os::check(fstat(folder.get(), &status), "the daemon cannot examine its folder");
    if (geteuid() != 0 || status.st_uid == 0) return;
    constexpr auto what = "the daemon cannot become the fabric's owner";
    os::check(setgroups(0, nullptr), what);
    os::check(setgid(status.st_gid), what);
    os::check(setuid(status.st_uid), what);
}

/// A thread's stack does not depend on `ulimit -s`, but the thread counts against `ulimit -u`.
void call_with_enough_stack(const std::function<void()>& work) {
    constexpr rlim_t enough = 1 << 20;
    rlimit limit{};
    getrlimit(RLIMIT_STACK, &limit);
    if (limit.rlim_cur >= enough) return work();

    std::exception_ptr failure;
    try {
        const os::Thread thread("softhca-serve", [&] {
            try {
                work();
            } catch (...) {
                failure = std::current_exception();
            }
        });
    } catch (const os::Error& error) {
        throw os::Error(ENOMEM, "the daemon ", error.what());  // not as EAGAIN either
    }
    if (failure) std::rethrow_exception(failure);
}

// Out of line, so that its frame is on the stack that was chosen for it.
[[gnu::noinline]] void serve_fabric(os::Descriptor& first_client, const os::Descriptor& state,
                                    const char* fabric) {
    Daemon daemon(StateFolder(state, fabric));
    daemon.run(os::Descriptor(first_client.release()));
}

int serve(std::string_view role, const char* fabric) {
    os::Descriptor first_client(device::protocol::first_client_descriptor);
    const os::Descriptor state(device::protocol::state_folder_descriptor);
    try {
        relax_limits();
        leave_parent();
        if (role == "port") {
            prctl(PR_SET_NAME, device::protocol::keeper_name);
            call_with_enough_stack([&] { keep_port(first_client, fabric); });
            return EXIT_SUCCESS;
        }
        become_owner_of(state);
        umask(0);  // the fabric's folder is the only gate
        call_with_enough_stack([&] { serve_fabric(first_client, state, fabric); });
        return EXIT_SUCCESS;
    } catch (const os::Error& error) {
        // A client that sees its child fail does not read why.
        if (first_client && send_refusal(first_client.get(), error) == os::Transfer::done)
            return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        if (first_client) send_refusal(first_client.get(), os::Error(EIO, error.what()));
    }
    return EXIT_FAILURE;
}

}  // namespace
}  // namespace softhca::fabric

int main(int count, char** arguments) {
    if (count == 3) return softhca::fabric::serve(arguments[1], arguments[2]);
    softhca::os::warn("softhca-daemon is started on demand; 'softhca up' keeps it running");
    return 2;
}
