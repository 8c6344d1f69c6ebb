#pragma once

#include <cstdint>
#include <string_view>

#include "transport/attributes.hpp"
#include "transport/host.hpp"

namespace softhca::transport {

/// Why a responder does not carry out a request.
struct Refusal {
    enum class Kind : std::uint8_t {
        none,
        not_ready,
        invalid_request,
        access_violation,
        receive_too_small,
        receive_unwritable,
    };

    Kind kind = Kind::none;
    std::string_view reason;
    std::array<std::uint64_t, 2> values{};  ///< as in a Failure

    explicit operator bool() const { return kind != Kind::none; }
    /// The status for the receive that the refused message had claimed.
    Status receive_status() const;
    Failure as_failure(Status status, FailureEvent event = FailureEvent::none) const {
        return {.reason = reason, .status = status, .event = event, .values = values};
    }
};

/// Puts the packets of sends and writes, given in order, into memory, and completes their receives.
class Reassembly {
public:
    Reassembly(const Attributes& attributes, Host& host) : attributes_(attributes), host_(host) {}

    /// A packet that finds no receive changes nothing, and may be offered again.
    Refusal accept(const Packet& packet, Bytes payload);

    bool is_between_messages() const { return message_ == MessageType::none; }

    std::uint32_t bytes_so_far() const { return offset_; }
    /// Drops the partly received message. The next message reuses its receive.
    void abandon_message() { message_ = MessageType::none; }

    /// Completes the receive in use with an error. Returns false if there is none.
    bool fail_receive(Status status);

private:
    enum class MessageType : std::uint8_t { none, send, write };

    Refusal check_sequence(MessageType message, Opcode opcode, std::size_t size) const;
    Refusal accept_send(const Packet& packet, Bytes payload);
    Refusal accept_write(const Packet& packet, Bytes payload);
    bool claim_receive();
    void complete_receive(const Packet& last, Operation operation);

    const Attributes& attributes_;
    Host& host_;
    MessageType message_ = MessageType::none;
    bool has_receive_ = false;
    std::uint32_t offset_ = 0;
    Sge target_;  ///< of a write
    Receive receive_;
};

}  // namespace softhca::transport
