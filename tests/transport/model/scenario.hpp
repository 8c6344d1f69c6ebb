#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/transport/harness/node.hpp"

namespace softhca::transport {

enum class Flaw : std::uint8_t {
    none,
    unsupported,
    local_key,
    remote_key,
    misaligned,
    receive_key,
    short_receive,
};

/// One request, and the receive that awaits it. Addresses are offsets into a node's memory.
struct Step {
    SendRequest request;
    std::uint32_t length = 0;
    Ranges local;
    Ranges receive;
    Duration posted{};
    Duration receive_posted{};
    Flaw flaw = Flaw::none;

    bool consumes_receive() const {
        return request.operation == Operation::send || request.extra == Extra::immediate;
    }
};

/// What one node does.
struct Role {
    Attributes attributes;
    Psn first_psn;
    std::vector<Step> steps;
    std::vector<std::uint8_t> memory;  ///< at the start
};

/// Two nodes, their requests to each other, and the network between them.
struct Scenario {
    Conditions conditions;
    bool uses_ipv6 = false;
    std::array<Role, 2> roles;
};

Scenario random_scenario(std::uint64_t seed);

}  // namespace softhca::transport
