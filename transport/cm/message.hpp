#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>

#include "transport/mad/datagram.hpp"
#include "transport/wire/bytes.hpp"
#include "transport/wire/ip_address.hpp"
#include "transport/wire/packet.hpp"

// The messages of the connection protocol, in host order. "Local" always means their sender.
// A time-out is an exponent: it stands for 4.096 microseconds times two to that power.
namespace softhca::transport::cm {

/// Names one end of a connection, or of a SIDR exchange. Zero names none.
using CommunicationId = std::uint32_t;

/// Private data has no length field, so the bytes that the sender leaves unused arrive as zeros.
template <std::size_t size>
using PrivateData = std::array<std::uint8_t, size>;

/// Copies `bytes` to the start of `field`, unless they do not fit.
inline bool put_private_data(MutableBytes field, Bytes bytes) {
    if (bytes.size() > field.size()) return false;
    std::ranges::copy(bytes, field.begin());
    return true;
}

enum class TransportType : std::uint8_t { rc = 0, uc = 1, rd = 2, extended = 3 };

/// What a REJ or an MRA answers.
enum class Subject : std::uint8_t { req = 0, rep = 1, other = 2 };

/// The reasons that softhca uses. A peer may send other values.
enum class RejectReason : std::uint16_t {
    no_resources = 3,
    timeout = 4,
    unsupported = 5,
    invalid_communication_id = 6,
    invalid_service_id = 8,
    invalid_transport_type = 9,
    stale_connection = 10,
    invalid_mtu = 26,
    consumer = 28,
};

enum class SidrStatus : std::uint8_t { success = 0, unsupported = 1, rejected = 2, no_qp = 3 };

struct Path {
    static constexpr std::uint16_t permissive_lid = 0xffff;

    std::uint16_t local_lid = permissive_lid;
    std::uint16_t remote_lid = permissive_lid;
    IpAddress local_gid;
    IpAddress remote_gid;
    std::uint32_t flow_label = 0;
    std::uint8_t packet_rate = 0;
    std::uint8_t traffic_class = 0;
    std::uint8_t hop_limit = 64;
    std::uint8_t service_level = 0;
    bool is_subnet_local = false;
    std::uint8_t ack_timeout = 14;  ///< of both QPs; also the length of time-wait
};

/// Connection request. It omits the alternate path and the EE contexts, which softhca does not use.
struct Req {
    CommunicationId local_id = 0;
    std::uint64_t service_id = 0;
    std::uint64_t ca_guid = 0;
    std::uint32_t qkey = 0;
    std::uint32_t qp = 0;
    std::uint32_t starting_psn = 0;  ///< the first PSN that this message's sender receives
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    TransportType transport = TransportType::rc;
    std::uint8_t extended_transport = 0;  ///< 1 for XRC
    bool flow_control = false;
    bool has_srq = false;
    std::uint8_t retry_count = 0;
    std::uint8_t rnr_retry_count = 0;
    std::uint16_t pkey = default_pkey;
    std::uint8_t mtu = 3;  ///< from 1 for 256 bytes to 5 for 4096
    std::uint8_t remote_response_timeout = 0;
    std::uint8_t local_response_timeout = 0;
    std::uint8_t max_retries = 0;
    Path path;
    PrivateData<92> private_data{};
};

/// Message receipt acknowledgement: the answer will take longer.
struct Mra {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    Subject subject = Subject::req;
    std::uint8_t service_timeout = 0;
    PrivateData<222> private_data{};
};

/// Rejection.
struct Rej {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    Subject subject = Subject::req;
    RejectReason reason = RejectReason::consumer;
    std::uint8_t info_length = 0;
    std::array<std::uint8_t, 72> info{};
    PrivateData<148> private_data{};
};

/// Reply to a connection request.
struct Rep {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    std::uint64_t ca_guid = 0;
    std::uint32_t qkey = 0;
    std::uint32_t qp = 0;
    std::uint32_t starting_psn = 0;  ///< the first PSN that this message's sender receives
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t target_ack_delay = 0;
    std::uint8_t failover = 0;
    bool flow_control = false;
    bool has_srq = false;
    std::uint8_t rnr_retry_count = 0;
    PrivateData<196> private_data{};
};

/// Ready to use.
struct Rtu {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    PrivateData<224> private_data{};
};

/// Disconnection request.
struct Dreq {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    std::uint32_t remote_qp = 0;
    PrivateData<220> private_data{};
};

/// Reply to a disconnection request.
struct Drep {
    CommunicationId local_id = 0;
    CommunicationId remote_id = 0;
    PrivateData<224> private_data{};
};

/// Service ID resolution request: which UD QP offers this service?
struct SidrReq {
    CommunicationId request_id = 0;
    std::uint16_t pkey = default_pkey;
    std::uint64_t service_id = 0;
    PrivateData<216> private_data{};
};

struct SidrRep {
    CommunicationId request_id = 0;
    SidrStatus status = SidrStatus::success;
    std::uint32_t qp = 0;
    std::uint32_t qkey = 0;
    std::uint64_t service_id = 0;
    PrivateData<136> private_data{};
};

/// In the order of their attribute IDs.
using Message = std::variant<Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep>;

using mad::Datagram;
using mad::mad_size;
using mad::MadBytes;

/// A management datagram of the communication management class.
struct Mad {
    std::uint64_t transaction_id = 0;
    Message message;

    /// Empty for another size, class, version, method or attribute.
    static std::optional<Mad> parse(Bytes bytes);
    /// A value too wide for its field loses its high bits.
    MadBytes bytes() const;
};

}  // namespace softhca::transport::cm
