#include "tools/cli/explore/network_namespace.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "os/descriptor.hpp"
#include "os/text.hpp"
#include "tools/common/process.hpp"

namespace softhca::cli::explore {
namespace {

bool write_setting(const char* path, const std::string& text) {
    return static_cast<bool>(std::ofstream(path) << text << std::flush);
}

/// A user other than root may make a network namespace only inside a user namespace.
bool unshare_as_user() {
    const uid_t user = geteuid();
    const gid_t group = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", os::text(user, ' ', user, " 1")) &&
           write_setting("/proc/self/gid_map", os::text(group, ' ', group, " 1"));
}

bool bring_loopback_up() {
    const os::Descriptor any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ifreq request{};
    std::string_view("lo").copy(request.ifr_name, IFNAMSIZ);
    request.ifr_flags = IFF_UP;
    return ioctl(any.get(), SIOCSIFFLAGS, &request) == 0;
}

}  // namespace

bool enter_own_network() {
    // In a user namespace, root could no longer become another user or use another's files.
    const bool is_made = geteuid() == 0 ? unshare(CLONE_NEWNET) == 0 : unshare_as_user();
    return is_made && bring_loopback_up();
}

bool can_have_own_network() {
    const pid_t child = common::fork_bound_child(SIGKILL, "a trial of namespaces");
    if (child == 0) _exit(enter_own_network() ? EXIT_SUCCESS : EXIT_FAILURE);
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace softhca::cli::explore
