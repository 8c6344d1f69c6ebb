#pragma once

#include <map>
#include <optional>
#include <vector>

#include "transport/mad/message.hpp"

// The reliable multi-packet protocol: one message as numbered segments, under a sliding window.
namespace softhca::transport::mad::rmpp {

/// Where a class's data starts, after the headers that every segment repeats. 0 if it has no RMPP.
std::size_t data_offset(Class which);

enum class Type : std::uint8_t { data = 1, ack, stop, abort };

/// Why a transfer ends early.
enum class Reason : std::uint8_t {
    none = 0,
    no_resources = 1,  ///< the only reason in a STOP
    too_long = 118,    ///< the transfer took too long
    bad_length = 119,
    bad_segment = 120,
    bad_type = 121,
    window_too_small = 122,
    segment_too_big = 123,
    bad_status = 124,
    bad_version = 125,
    too_many_retries = 126,
    unspecified = 127,
};

/// The RMPP header, which follows the common header. Its functions take at least `end` bytes of a
/// MAD.
struct Fields {
    static constexpr std::size_t end = Header::size + 12;
    static constexpr std::uint8_t active = 1, first = 2, last = 4;

    std::uint8_t version = 1;
    Type type = Type::data;
    std::uint8_t flags = active;
    Reason reason = Reason::none;
    std::uint32_t segment = 0;
    std::uint32_t length = 0;  ///< of the payload; in an ACK, the last segment of the window

    static Fields of(Bytes mad);
    void write_to(MutableBytes mad) const;
};

/// Whether a MAD, or a message to send, is of a class with RMPP and uses it.
bool is_active(Bytes mad);
/// Checks the header of an active MAD, as far as that does not depend on its transfer.
Reason validate(const Fields& fields);

/// An ACK, STOP or ABORT from the receiver of `mad` to its sender.
MadBytes reply_to(const MadBytes& mad, const Fields& fields);
/// A MAD with these fields and the other headers of `mad`, from the same sender.
MadBytes follow_up(Bytes mad, const Fields& fields);
Fields stop_or_abort(Reason reason);

/// The state of a transfer at its sender. The caller keeps the message, and passes it for each
/// segment.
class Sender {
public:
    /// The message has at least its class's headers.
    explicit Sender(Bytes message);

    /// Empty while the window is full.
    std::optional<MadBytes> next_segment(Bytes message);
    Reason take_ack(const Fields& ack);
    void go_back() { sent_ = acknowledged_; }

    std::uint32_t acknowledged() const { return acknowledged_; }
    bool is_done() const { return acknowledged_ == count_; }

private:
    std::size_t offset_;
    std::uint32_t count_;
    std::uint32_t sent_ = 0;
    std::uint32_t acknowledged_ = 0;
    std::uint32_t window_end_ = 1;
};

class Receiver {
public:
    static constexpr std::uint32_t window = 64;

    /// Returns what to tell the sender, if anything. Any reply but an ACK ends the transfer.
    std::optional<Fields> take_segment(const MadBytes& mad);

    bool is_done() const { return is_done_; }
    std::size_t size() const { return message_.size(); }
    /// Afterwards, the receiver still acknowledges repeated segments.
    std::vector<std::uint8_t> take_message() { return std::move(message_); }

private:
    Reason append(const MadBytes& mad);
    Fields ack();

    std::vector<std::uint8_t> message_;
    std::map<std::uint32_t, MadBytes> early_;  ///< segments that came out of order
    std::uint32_t received_ = 0;               ///< the last segment with no gap before it
    std::uint32_t window_end_ = 1;
    bool is_done_ = false;
};

}  // namespace softhca::transport::mad::rmpp
