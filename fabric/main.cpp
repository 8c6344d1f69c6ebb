// softhca-daemon fabric|port FOLDER. Clients start it (see device/client/daemon_connection.cpp),
// already in a session of its own and with nothing of theirs but two descriptors.

#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "fabric/daemon.hpp"
#include "fabric/keeper.hpp"
#include "os/log.hpp"

namespace softhca::fabric {
namespace {

void leave_parent() {
    if (os::check(fork(), "the daemon cannot fork") != 0) _exit(EXIT_SUCCESS);
}

/// Every user of the fabric costs a descriptor or two.
void raise_descriptor_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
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

int serve(std::string_view role, const char* fabric) {
    os::Descriptor first_client(device::protocol::first_client_descriptor);
    const os::Descriptor state(device::protocol::state_folder_descriptor);
    try {
        leave_parent();
        raise_descriptor_limit();
        if (role == "port") {
            keep_port(first_client, fabric);
            return EXIT_SUCCESS;
        }
        become_owner_of(state);
        umask(0);  // the fabric's folder is the only gate
        Daemon daemon(StateFolder(state, fabric));
        daemon.run(os::Descriptor(first_client.release()));
        return EXIT_SUCCESS;
    } catch (const os::Error& error) {
        if (first_client) send_refusal(first_client.get(), error);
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
