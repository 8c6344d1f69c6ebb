#include "tools/bench/runner/hosts.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>

#include <csignal>

#include "os/capability.hpp"
#include "tools/bench/plan/job.hpp"
#include "tools/bench/runner/veth.hpp"
#include "tools/bench/worker/channel.hpp"
#include "tools/common/process.hpp"

namespace softhca::bench {
namespace {

/// The child's first message. If it is empty, the namespaces follow.
using Failure = fabric::FixedText<256>;

os::Descriptor open_own(const char* name, int flags) {
    const std::string path = os::text("/proc/self/", name);
    return os::Descriptor(os::check(open(path.c_str(), flags | O_CLOEXEC), "cannot open ", path));
}

void write_own(const char* name, const std::string& text) {
    os::check(write(open_own(name, O_WRONLY).get(), text.data(), text.size()), "cannot write the ",
              name, " of a user namespace");
}

void enter_new(int kind, const char* name) {
    const int result = unshare(kind);
    // The usual text for this errno speaks of a full disk.
    if (result < 0 && errno == ENOSPC)
        throw os::Error(ENOSPC, "cannot make a ", name, " namespace: /proc/sys/user limits them");
    os::check(result, "cannot make a ", name, " namespace");
}

/// The user keeps their own IDs, so the workers have no privileges once they have called exec.
os::Descriptor enter_new_user_namespace() {
    const uid_t user = geteuid();
    const gid_t group = getegid();
    enter_new(CLONE_NEWUSER, "user");
    write_own("setgroups", "deny");
    write_own("uid_map", os::text(user, ' ', user, " 1"));
    write_own("gid_map", os::text(group, ' ', group, " 1"));
    return open_own("ns/user", O_RDONLY);
}

os::Descriptor enter_new_network() {
    enter_new(CLONE_NEWNET, "network");
    return open_own("ns/net", O_RDONLY);
}

void make_namespaces(const Channel& parent, bool needs_user_namespace) try {
    const os::Descriptor user =
        needs_user_namespace ? enter_new_user_namespace() : os::Descriptor();
    const std::array networks{enter_new_network(), enter_new_network()};
    const auto enter = [&](std::uint32_t side) {
        os::check(setns(networks[side].get(), CLONE_NEWNET), "cannot enter a network namespace");
    };
    veth::create_pair(networks[0]);
    for (const std::uint32_t side : {0, 1}) {
        enter(side);
        veth::bring_up(address_of({.is_between_hosts = true}, side));
    }
    for (const std::uint32_t side : {0, 1}) {
        enter(side);
        veth::wait_for_carrier();
    }

    parent.send(Failure());
    if (user) parent.send_descriptor(user);
    for (const os::Descriptor& network : networks) parent.send_descriptor(network);
} catch (const std::exception& error) {
    parent.send(Failure::of(error.what()));
}

}  // namespace

Hosts::Hosts() {
    const bool is_privileged =
        os::has_capability(CAP_SYS_ADMIN) && os::has_capability(CAP_NET_ADMIN);
    auto [ours, theirs] = socket_pair();
    // A child makes them, since a process cannot leave a user namespace again.
    const pid_t child = common::fork_bound_child(SIGKILL, "a process to make namespaces");
    if (child == 0) {
        make_namespaces(Channel(std::move(theirs)), !is_privileged);
        _exit(EXIT_SUCCESS);
    }
    theirs = {};
    waitpid(child, nullptr, 0);

    const Channel channel(std::move(ours));
    if (const auto failure = channel.receive<Failure>(); !failure.view().empty())
        throw os::Error(EPERM, failure.view(),
                        is_privileged ? "" : "; try with all of root's rights");
    if (!is_privileged) user_ = channel.receive_descriptor();
    for (os::Descriptor& network : networks_) network = channel.receive_descriptor();
}

std::vector<int> Hosts::namespaces_of(std::uint32_t side) const {
    if (!user_) return {networks_[side].get()};
    return {user_.get(), networks_[side].get()};
}

}  // namespace softhca::bench
