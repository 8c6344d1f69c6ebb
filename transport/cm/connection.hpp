#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "transport/cm/message.hpp"
#include "transport/time.hpp"

namespace softhca::transport::cm {

/// The length of a time-out, which is 4.096 us times 2 to the exponent. It is capped at 69 s, so
/// that a peer cannot make an agent wait for hours.
constexpr Duration timeout_length(std::uint8_t exponent) {
    constexpr std::uint8_t longest = 24;
    return Duration(4096LL << std::min(exponent, longest));
}

enum class State : std::uint8_t {
    idle,  ///< closed, or not yet opened
    req_sent,
    req_received,
    rep_sent,
    rep_received,
    established,
    dreq_sent,
    dreq_received,
    time_wait,  ///< packets of the QPs may still be on their way
    sidr_req_sent,
    sidr_req_received,
};

/// The state that another agent needs to take over an established connection.
struct Record {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    IpAddress local_address;
    IpAddress remote_address;
    std::uint64_t transaction_id = 0;
    std::uint64_t remote_guid = 0;
    std::uint32_t local_qp = 0;
    std::uint32_t remote_qp = 0;
    std::uint16_t pkey = default_pkey;  ///< of the request's datagram
    std::uint8_t response_timeout = 0;  ///< how long this end waits for an answer
    std::uint8_t peer_timeout = 0;      ///< how long the other end waits
    std::uint8_t ack_timeout = 0;
    std::uint8_t max_retries = 0;
    bool is_active = false;  ///< this end sent the request
};
static_assert(std::is_trivially_copyable_v<Record>);

/// One end of a connection. The MRA states of Linux's CM are merged with the states that they
/// prolong, since only the time-outs differ.
struct Connection : Record {
    State state = State::idle;
    bool is_destroyed = false;  ///< it yields no more events
    bool holds_remote_qp = false;
    bool has_sent_mra = false;
    std::uint8_t retries_left = 0;
    std::uint8_t unread_events = 0;
    std::uint64_t service_id = 0;  ///< of a SIDR_REQ, for its answer
    Duration retry_interval{};     ///< after which `last_sent` is sent again
    Time deadline = never;
    /// If `last_sent` is a REJ or a SIDR_REP, the time until which the peer may repeat its request.
    Time answers_until = at_once;
    Message last_sent;
};

}  // namespace softhca::transport::cm
