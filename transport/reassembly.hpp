#pragma once

#include <cstdint>
#include <string_view>

#include "transport/attributes.hpp"
#include "transport/host.hpp"

namespace softhca::transport {

/// Why a responder does not carry out a request.
struct Refusal {
    enum class Kind : std::uint8_t {
        not_ready,
        invalid_request,
        access_violation,
        receive_too_small,
        receive_unwritable,
    };

    Kind kind = Kind::invalid_request;
    std::string_view reason;
    std::array<std::uint64_t, 2> values{};  ///< as in a Failure

    /// The status for the receive that the refused message had claimed.
    Status receive_status() const;
    Failure as_failure(Status status, FailureEvent event = FailureEvent::none) const {
        return {.reason = reason, .status = status, .event = event, .values = values};
    }
};

/// Puts the packets of sends and writes, given in order, into memory, and completes their receives.
class Reassembly {
public:
    Reassembly(const Attributes& attributes, Host& host)
        : attributes_(attributes), host_(host), memory_(host.memory()) {}

    /// Returns false if it refuses the packet. One that finds no receive changes nothing, and may
    /// be offered again.
    bool accept(const Packet& packet, const Bytes& payload);
    /// Why accept() last returned false.
    const Refusal& refusal() const { return refusal_; }

    bool is_between_messages() const { return message_ == MessageType::none; }

    std::uint32_t bytes_so_far() const { return offset_; }
    /// Drops the partly received message. The next message reuses its receive.
    void abandon_message() { message_ = MessageType::none; }

    /// Completes the receive in use with an error. Returns false if there is none.
    bool fail_receive(Status status);

private:
    enum class MessageType : std::uint8_t { none, send, write };

    /// The short path, for a plain message of one packet. Whatever is unusual about the message or
    /// its receive, they leave to accept_any().
    bool accept_write_only(const Packet& packet, const Bytes& payload);
    bool accept_send_only(const Packet& packet, const Bytes& payload);

    [[gnu::noinline, gnu::flatten]] bool accept_any(const Packet& packet, const Bytes& payload);
    bool check_sequence(MessageType message, Opcode opcode, std::size_t size);
    bool accept_send(const Packet& packet, const Bytes& payload);
    bool accept_write(const Packet& packet, const Bytes& payload);
    bool claim_receive();
    void complete_receive(const Packet& last, Operation operation);
    /// Returns false.
    [[gnu::cold, gnu::noinline]] bool refuse(const Refusal& why);

    const Attributes& attributes_;
    Host& host_;
    Memory& memory_;
    MessageType message_ = MessageType::none;
    bool has_receive_ = false;
    std::uint32_t offset_ = 0;
    Sge target_;  ///< of a write
    Receive receive_;
    Refusal refusal_;
};

}  // namespace softhca::transport
