#pragma once

#include "os/descriptor.hpp"

// Sets up the veth pair between two hosts. Each function acts on the network namespace that the
// caller is in, and throws an os::Error if it fails.
namespace softhca::bench::veth {

/// Creates one end here, and the other in the namespace `other`. Both have Ethernet's MTU of 1500.
void create_pair(const os::Descriptor& other);

/// Gives this end an IPv4 address in a /24, and brings it up together with loopback.
void bring_up(const char* address);

/// The kernel may take a second to notice that both ends are up.
void wait_for_carrier();

}  // namespace softhca::bench::veth
