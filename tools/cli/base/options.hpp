#pragma once

#include <array>

namespace softhca::cli {

/// What an option is about. A verb takes those up to some scope.
enum class Scope { fabric, adapter, program, test };

/// An option is a way to set its variable, which device::Settings then reads and checks.
struct Option {
    Scope scope;
    const char* name;
    const char* variable;
    const char* value;  ///< null for a flag; completion reads it as an Offer
    const char* help;
    char joiner = '\0';           ///< between its values, if it may be repeated
    bool may_have_value = false;  ///< of a flag
};

inline constexpr std::array options{
    Option{Scope::fabric, "--fabric", "SOFTHCA_FABRIC", "NAME|DIR|new",
           "The fabric to join (default: 'default'); 'new' is a private one"},
    Option{Scope::fabric, "--shared", "SOFTHCA_SHARED", nullptr, "Let other users join"},
    Option{Scope::adapter, "--address", "SOFTHCA_ADDRESS", "IP[/LEN]",
           "One device for each (default: the machine's own addresses)", ','},
    Option{Scope::adapter, "--name", "SOFTHCA_NAME", "NAME",
           "The first device's name (default: softhca0)"},
    Option{Scope::adapter, "--mtu", "SOFTHCA_MTU", "256|512|1024|2048|4096",
           "The most bytes of data in a frame (default: 4096)"},
    Option{Scope::adapter, "--link", "SOFTHCA_LINK", "shm|udp|dpdk:DEVICE",
           "What carries frames; DEVICE is a PCI address or a vdev string"},
    Option{Scope::adapter, "--eal", "SOFTHCA_EAL", "ARGS", "Extra DPDK arguments"},
    Option{Scope::adapter, "--exclusive", "SOFTHCA_EXCLUSIVE", nullptr,
           "The program owns the port"},
    Option{Scope::adapter, "--link-layer", "SOFTHCA_LINK_LAYER", "ethernet|infiniband",
           "Of the whole fabric (default: ethernet, which is RoCE)"},
    Option{Scope::adapter, "--subnet-manager", "SOFTHCA_SUBNET_MANAGER", "builtin|external",
           "Who brings InfiniBand ports up; external waits for OpenSM"},
    Option{Scope::program, "--fault", "SOFTHCA_FAULT", "SPEC",
           "A fault to inject, such as drop=1% or port-down,after=2s", ';'},
    Option{Scope::program, "--seed", "SOFTHCA_SEED", "N",
           "Decide which first transmissions and calls a chance hits"},
    Option{Scope::program, "--capture", "SOFTHCA_CAPTURE", "FILE",
           "Write all frames to a pcapng file"},
    Option{Scope::program, "--capture-headers", "SOFTHCA_CAPTURE_HEADERS", nullptr,
           "Leave the program's data out of the capture"},
    Option{Scope::program, "--strict", "SOFTHCA_STRICT", nullptr,
           "Report misuse of verbs, and fail the run"},
    Option{Scope::program, "--congestion", "SOFTHCA_CONGESTION", "none|dcqcn[,KEY=VALUE]...",
           "RC's congestion control (default: none)"},
    Option{Scope::program, "--recovery", "SOFTHCA_RECOVERY",
           "go-back-n|go-back-0|selective-repeat[,window=N]",
           "RC's loss recovery (default: go-back-n)"},
    Option{.scope = Scope::test,
           .name = "--require-traffic",
           .variable = "SOFTHCA_REQUIRE_TRAFFIC",
           .help = "Fail a PROGRAM that succeeds with no traffic, or with =SIZE, less payload",
           .may_have_value = true},
    Option{Scope::fabric, "--verbose", "SOFTHCA_VERBOSE", nullptr, "Say more"},
    Option{Scope::fabric, "--quiet", "SOFTHCA_QUIET", nullptr, "Print no warnings"},
};

}  // namespace softhca::cli
