#include "tests/support/network_host.hpp"

#include <fcntl.h>
#include <sched.h>

#include "os/error.hpp"

namespace softhca::tests {

bool Host::is_possible() {
    return run({"unshare", "--net", "ip", "link", "add", "type", "veth"}).status == 0;
}

Host::Host()
    : holder_(
          {"unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec sleep 600"}) {
    if (!holder_.wait_for_output("ready")) throw os::Error(EPERM, holder_.output());
}

Command Host::command(const Command& command) const {
    Command whole{"nsenter", "--net", "--target", os::text(pid())};
    whole.insert(whole.end(), command.begin(), command.end());
    return whole;
}

std::string Host::shell(const std::string& script) const {
    const Outcome outcome = run(command({"sh", "-ec", script}));
    if (outcome.status != 0) throw os::Error(EIO, script, ": ", outcome.output);
    return outcome.output;
}

void Host::move_in() const {
    const os::Descriptor network(open(os::text("/proc/", pid(), "/ns/net").c_str(), O_RDONLY));
    os::check(setns(network.get(), CLONE_NEWNET), "setns");
}

}  // namespace softhca::tests
