#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "fabric/config/adapter.hpp"

// The messages between the runner and its workers. Workers come in pairs: the leader sends and
// measures the time, and the follower answers.
namespace softhca::bench {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Link = fabric::LinkKind;

enum class Stack {
    tcp,
    softhca,
    carrier,  ///< a link with the copies and the ICRC, but no transport
};

/// The processes that a backend needs.
struct Setup {
    Stack stack = Stack::softhca;
    Link link = Link::shm;
    bool has_keepers = false;       ///< the default on a network link; otherwise --exclusive
    bool is_between_hosts = false;  ///< over a veth pair with an MTU of 1500, instead of loopback
    std::uint32_t pairs = 1;
    std::uint32_t queue_pairs = 1;

    bool operator==(const Setup&) const = default;
};

/// The first message that a worker receives.
struct WorkerConfig {
    Setup setup;
    std::uint32_t index = 0;  ///< leaders have the even ones
    std::uint32_t largest_message = 0;
    bool counts_costs = false;
    fabric::FixedText<256> memif;  ///< the vdev string, for the DPDK link
    int peer_socket = -1;
    int pair_state_file = -1;

    /// 0 for a leader, and 1 for a follower.
    std::uint32_t side() const { return index % 2; }
};

/// On a memif port or a veth pair, the addresses reach nothing but the other worker.
constexpr const char* address_of(const Setup& setup, std::uint32_t side) {
    if (setup.link == Link::dpdk || setup.is_between_hosts)
        return side == 0 ? "198.51.100.2" : "198.51.100.3";
    if (setup.stack == Stack::tcp) return "127.0.0.1";
    return side == 0 ? "127.0.0.2" : "127.0.0.3";
}

enum class Pattern {
    ping_pong,  ///< the follower answers each message
    request,    ///< one at a time, each until it has completed
    stream,     ///< as many as the link will take
};

enum class Operation { send, write, read, fetch_add };

/// One measurement.
struct Job {
    Pattern pattern = Pattern::ping_pong;
    Operation operation = Operation::send;
    std::uint32_t size = 0;
    Duration length{};
    bool sleeps = false;    ///< it blocks for a message, rather than polling
    Duration think_time{};  ///< before each of the leader's messages

    bool has_passive_target() const {
        return pattern != Pattern::ping_pong && operation != Operation::send;
    }
    bool operator==(const Job&) const = default;
};

/// The result of a job, which the leader returns. A follower returns an empty one.
struct Sample {
    std::uint64_t messages = 0;  ///< that the leader sent
    Clock::time_point start;
    Clock::time_point end;
    double median_round_trip = 0;  ///< in microseconds
    double p99_round_trip = 0;
    std::optional<std::uint64_t> allocations;
    std::optional<std::uint64_t> system_calls;
};

}  // namespace softhca::bench
