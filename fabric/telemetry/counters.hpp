#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softhca::fabric {

enum class Counter : std::uint8_t {
    // The data path writes only these, which share a cache line. Bytes are those of whole frames.
    sent_packets,
    sent_bytes,
    received_packets,
    received_bytes,
    sent_multicast,  ///< among the packets
    received_multicast,
    sent_payload,  ///< the data of whole messages, each once however often it crossed the link
    received_payload,
    // As a requester
    retransmitted_packets,
    ack_timeouts,
    sequence_naks_received,
    rnr_naks_received,
    retries_exceeded,
    rnr_retries_exceeded,
    requester_errors,  ///< all errors that moved the QP to the error state
    // As a responder
    duplicate_requests,
    out_of_sequence_requests,
    out_of_buffer,  ///< messages that found no receive
    responder_errors,
    // Under a congestion control
    congestion_marks,
    notifications_sent,
    notifications_received,
    // Frames that were dropped
    bad_icrc,
    bad_pkey,
    bad_qkey,
    malformed,
    stray,   ///< valid, but no QP accepts it
    missed,  ///< on receipt, for lack of room
    unsent,  ///< by the link, or as datagrams for a process that has stopped reading
    // Of the port
    link_downed,
    injected_faults,
};

struct Counters {
    static constexpr std::size_t size = static_cast<std::size_t>(Counter::injected_faults) + 1;

    std::array<std::uint64_t, size> values{};

    std::uint64_t& operator[](Counter which) { return values[static_cast<std::size_t>(which)]; }
    std::uint64_t operator[](Counter which) const {
        return values[static_cast<std::size_t>(which)];
    }
    Counters& operator+=(const Counters& other) {
        for (std::size_t i = 0; i < size; ++i) values[i] += other.values[i];
        return *this;
    }
};

/// An atomic increment, for the counters off the data path, which any thread may add to.
inline void add(Counters& counters, Counter which, std::uint64_t amount = 1) {
    std::atomic_ref(counters[which]).fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace softhca::fabric
