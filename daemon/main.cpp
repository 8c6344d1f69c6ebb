// softhca-daemon fabric|port FOLDER. A client starts it (see fabric/ipc/daemon_connection.cpp) in a
// new session, with only two of the client's descriptors.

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

namespace softhca::daemon {
namespace {

void daemonize() {
    const pid_t child = fork();
    // The code is not EAGAIN, since that tells a client to try again.
    if (child < 0) throw os::Error(ENOMEM, "the daemon cannot fork: see `ulimit -u`");
    if (child != 0) _exit(EXIT_SUCCESS);
}

/// The daemon serves the whole fabric, so the soft limits of the process that started it do not
/// apply.
void raise_limits() {
    for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_STACK,
                                RLIMIT_CPU, RLIMIT_NPROC}) {
        rlimit limit{};
        getrlimit(resource, &limit);
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
    // With these signals ignored, a write fails with an error that the client can be told.
    std::signal(SIGXFSZ, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
}

/// If root starts the daemon of another user's fabric, the daemon runs as that user.
void become_owner_of(const os::Descriptor& folder) {
    struct stat status {};
    os::check(fstat(folder.get(), &status), "the daemon cannot examine its folder");
    if (geteuid() != 0 || status.st_uid == 0) return;
    constexpr auto what = "the daemon cannot become the fabric's owner";
    os::check(setgroups(0, nullptr), what);
    os::check(setgid(status.st_gid), what);
    os::check(setuid(status.st_uid), what);
}

/// Under a small `ulimit -s`, runs `work` on a thread, whose stack does not depend on that limit. A
/// thread is not the default, since it counts against `ulimit -u`.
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
        throw os::Error(ENOMEM, "the daemon ", error.what());  // not EAGAIN, as above
    }
    if (failure) std::rethrow_exception(failure);
}

// It is not inlined, so that the large Daemon lies on the stack that call_with_enough_stack chose.
[[gnu::noinline]] void serve_fabric(os::Descriptor& first_client, const os::Descriptor& state,
                                    const char* fabric) {
    Daemon daemon(StateFolder(state, fabric), device::Clock(), device::kernel_random);
    daemon.run(os::Descriptor(first_client.release()));
}

int serve(std::string_view role, const char* fabric) {
    os::Descriptor first_client(fabric::protocol::first_client_descriptor);
    const os::Descriptor state(fabric::protocol::state_folder_descriptor);
    try {
        raise_limits();
        daemonize();
        if (role == "port") {
            // The first name is for `ps`, and the second for `softhca stats`.
            prctl(PR_SET_NAME, fabric::protocol::keeper_name);
            program_invocation_short_name = const_cast<char*>(fabric::protocol::keeper_name);
            call_with_enough_stack([&] { keep_port(first_client, fabric); });
            return EXIT_SUCCESS;
        }
        become_owner_of(state);
        umask(0);  // only the mode of the fabric's folder controls access
        call_with_enough_stack([&] { serve_fabric(first_client, state, fabric); });
        return EXIT_SUCCESS;
    } catch (const os::Error& error) {
        // A client reads the error only if its child has exited with success.
        if (first_client && send_error(first_client.get(), error) == os::Transfer::done)
            return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        if (first_client) send_error(first_client.get(), os::Error(EIO, error.what()));
    }
    return EXIT_FAILURE;
}

}  // namespace
}  // namespace softhca::daemon

int main(int count, char** arguments) {
    if (count == 3) return softhca::daemon::serve(arguments[1], arguments[2]);
    softhca::os::warn("softhca-daemon is started on demand; 'softhca up' keeps it running");
    return 2;
}
