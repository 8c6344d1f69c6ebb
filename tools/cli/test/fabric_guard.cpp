#include "tools/cli/test/fabric_guard.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "fabric/ipc/device_view.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "tools/cli/test/descendants.hpp"

namespace softhca::cli {
namespace {

void remove_fabric(const fabric::Settings& settings) try {
    unlink(settings.test_log.c_str());
    fabric::take_down(settings);
    rmdir(settings.folder.c_str());  // if the test ran `softhca down`, the log kept the folder
} catch (const std::exception& error) {
    os::warn(os::text("softhca: cannot remove the test's fabric: ", error.what()));
}

[[noreturn]] void remove_fabric_after(const os::Descriptor& process,
                                      const fabric::Settings& settings) {
    prctl(PR_SET_NAME, sweeper_name);
    os::set_verbosity(os::Verbosity::quiet);
    dup2(process.get(), STDIN_FILENO);
    closefrom(STDOUT_FILENO);  // a runner waits for its pipes to close
    pollfd ended{STDIN_FILENO, POLLIN, 0};
    while (poll(&ended, 1, -1) < 0 && errno == EINTR) continue;
    remove_fabric(settings);
    _exit(EXIT_SUCCESS);
}

}  // namespace

// The sweeper is an orphan in a session of its own, since runners kill a test's whole process
// group, or all its descendants.
FabricGuard::FabricGuard(const fabric::Settings& settings) : settings_(settings) {
    const os::Descriptor self(os::check(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)),
                                        "cannot open a pidfd (it needs Linux 5.3)"));
    const pid_t child = os::check(fork(), "cannot start the fabric's sweeper");
    if (child == 0) {
        setsid();
        const pid_t sweeper = fork();
        if (sweeper == 0) remove_fabric_after(self, settings);
        _exit(sweeper > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = 0;  // stays so if SIGCHLD is ignored
    waitpid(child, &status, 0);
    if (status != 0)
        throw os::Error(EAGAIN, "cannot start the fabric's sweeper: too many processes");
}

FabricGuard::~FabricGuard() {
    remove_fabric(settings_);
}

}  // namespace softhca::cli
