#include "tests/support/scratch_fabric.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "fabric/ipc/device_view.hpp"
#include "fabric/ipc/fabric_folder.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::tests {

ScratchFabric::ScratchFabric() {
    std::string pattern = "/tmp/softhca-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) os::check(-1, "cannot make a scratch folder");
    scratch_ = pattern;
}

ScratchFabric::~ScratchFabric() {
    try {
        fabric::take_down(settings());
    } catch (const std::exception& error) {
        os::note(error.what());  // some tests spoil the folder on purpose
    }
    std::error_code ignored;
    std::filesystem::remove_all(scratch_, ignored);
}

fabric::Settings ScratchFabric::settings(Environment variables) const {
    variables.emplace("SOFTHCA_FABRIC", folder());
    return fabric::Settings::parse([&](const char* name) { return variables[name].c_str(); });
}

Command ScratchFabric::command(const std::string& subcommand, const Command& arguments) const {
    Command words{SOFTHCA_COMMAND, subcommand, "--fabric", folder()};
    words.insert(words.end(), arguments.begin(), arguments.end());
    return words;
}

pid_t ScratchFabric::daemon_pid() const {
    const os::Descriptor state(
        open((folder() / fabric::state_folder_name).c_str(), O_PATH | O_CLOEXEC));
    if (!state) return 0;
    const os::Descriptor connection = os::connect_in(state, fabric::protocol::daemon_socket_name);
    ucred peer{};
    socklen_t size = sizeof peer;
    if (connection) getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer.pid;
}

pid_t ScratchFabric::keeper_pid() const {
    const std::string wanted = os::text('\0', "port", '\0', folder().native(), '\0');
    for (const auto& process : std::filesystem::directory_iterator("/proc")) {
        std::string words;
        std::getline(std::ifstream(process.path() / "cmdline"), words);
        if (words.ends_with(wanted)) return std::stoi(process.path().filename());
    }
    return 0;
}

void ScratchFabric::kill_daemon() const {
    const pid_t pid = daemon_pid();
    const os::Descriptor daemon(
        os::check(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)), "no daemon to kill"));
    kill(pid, SIGKILL);
    pollfd ended{daemon.get(), POLLIN, 0};
    poll(&ended, 1, std::chrono::milliseconds(default_limit).count());
}

}  // namespace softhca::tests
