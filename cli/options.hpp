#pragma once

#include <array>

namespace softhca::cli {

/// An option is a way to set its variable, which device::Settings then reads and checks.
struct Option {
    const char* name;
    const char* variable;
    const char* value;  ///< what --help calls it; null for a flag
    const char* help;
};

inline constexpr std::array options{
    Option{"--fabric", "SOFTHCA_FABRIC", "NAME|DIR|new",
           "The fabric to join (default: 'default'); 'new' is a private one"},
    Option{"--shared", "SOFTHCA_SHARED", nullptr, "Let other users join"},
    Option{"--address", "SOFTHCA_ADDRESS", "IP[/LEN]",
           "One device for each (default: the machine's own addresses)"},
    Option{"--name", "SOFTHCA_NAME", "NAME", "The first device's name (default: softhca0)"},
    Option{"--mtu", "SOFTHCA_MTU", "BYTES", "256, 512, 1024, 2048 or 4096 (the default)"},
    Option{"--link", "SOFTHCA_LINK", "shm|udp|dpdk:DEVICE",
           "What carries frames; DEVICE is a PCI address or a vdev string"},
    Option{"--eal", "SOFTHCA_EAL", "ARGS", "Extra DPDK arguments"},
    Option{"--exclusive", "SOFTHCA_EXCLUSIVE", nullptr, "The program owns the port"},
    Option{"--verbose", "SOFTHCA_VERBOSE", nullptr, "Say more"},
    Option{"--quiet", "SOFTHCA_QUIET", nullptr, "Print no warnings"},
};

}  // namespace softhca::cli
