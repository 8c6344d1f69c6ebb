// Two machines and a switch, made of network namespaces.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <ostream>

#include "os/text.hpp"
#include "tests/support/network_host.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

struct Link {
    std::string name;
    std::string option;
    bool is_exclusive = false;
    std::string subnet = "198.51.100.";

    friend std::ostream& operator<<(std::ostream& out, const Link& link) {
        return out << link.name;
    }
};

inline const Link udp_link{"Udp", "udp"};
inline const Link udp6_link{"UdpIpv6", "udp", false, "2001:db8::"};
inline const Link exclusive_udp_link{"UdpExclusive", "udp", true};
inline const Link dpdk_link{"Dpdk", "dpdk:net_af_packet0,iface=wire"};
inline const Link exclusive_dpdk_link{"DpdkExclusive", dpdk_link.option, true};

/// Has an interface "wire" with an address, and a fabric of its own.
struct Machine : Host {
    Machine(Link its_link, int number)
        : link(std::move(its_link)), address(os::text(link.subnet, number)) {}

    Environment variables() const {
        return {{"SOFTHCA_FABRIC", fabric.folder()},
                {"SOFTHCA_ADDRESS", address},
                {"SOFTHCA_LINK", link.option},
                {"SOFTHCA_EXCLUSIVE", link.is_exclusive ? "1" : "0"}};
    }

    /// For a process that has not used verbs yet.
    Device open() const {
        move_in();
        for (const auto& [name, value] : variables()) setenv(name.c_str(), value.c_str(), 1);
        return Device();
    }

    Command launch(const Command& program) const {
        Command words{"--address", address, "--link", link.option};
        if (link.is_exclusive) words.emplace_back("--exclusive");
        words.emplace_back("--");
        words.insert(words.end(), program.begin(), program.end());
        return command(fabric.command("run", words));
    }

    /// 0 if there is none.
    pid_t keeper() const { return fabric.keeper_pid(); }

    Link link;
    std::string address;
    ScratchFabric fabric;
};

class LinkTest : public ::testing::TestWithParam<Link> {
protected:
    void SetUp() override {
        if (!Host::is_possible()) GTEST_SKIP() << "making network namespaces takes root";
        if (GetParam().option != "udp" &&
            access(SOFTHCA_LIB_DIR "/libsofthca-dpdk.so", F_OK) != 0) {
            GTEST_SKIP() << "this build has no DPDK link";
        }
    }
};

class Lan : public LinkTest {
protected:
    void SetUp() override {
        LinkTest::SetUp();
        if (IsSkipped()) return;
        hub.emplace().shell(
            "ip link add name hub type bridge mcast_snooping 0; ip link set hub up");
        plug_in(left.emplace(GetParam(), 1), "to-left");
        plug_in(right.emplace(GetParam(), 2), "to-right");
    }

    /// An nftables rule for the RoCE frames that come to the switch from either side.
    void filter(const std::string& rule) const {
        hub->shell(
            os::text("nft 'flush ruleset; table netdev lab { chain in { type filter hook "
                     "ingress devices = { to-left, to-right } priority 0; udp dport 4791 ",
                     rule, "; }; }'"));
    }
    long frames_counted() const {
        return std::stol(hub->shell("nft list ruleset | grep -oP 'counter packets \\K[0-9]+'"));
    }

    std::optional<Host> hub;
    std::optional<Machine> left, right;

private:
    /// Segments leave one by one, as they would from a NIC.
    void plug_in(const Machine& machine, const std::string& socket) const {
        hub->shell(os::text("ip link add ", socket, " type veth peer name wire netns ",
                            machine.pid(), "; ip link set ", socket, " master hub up"));
        const bool is_v6 = machine.address.find(':') != std::string::npos;
        machine.shell(
            os::text("ip link set wire addrgenmode none gso_max_segs 1; ip link set wire up;"
                     "ip address add ",
                     machine.address, is_v6 ? "/64 nodad" : "/24", " dev wire"));
        // The kernel takes up to a second to tell of the carrier, unless asked.
        ASSERT_TRUE(eventually([&] {
            return machine.shell("ip link show wire").find("state UP") != std::string::npos &&
                   hub->shell("ip link show " + socket).find("state UP") != std::string::npos;
        }));
    }
};

}  // namespace softhca::tests
