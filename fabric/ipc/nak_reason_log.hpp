#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "fabric/config/adapter.hpp"

namespace softhca::fabric {

/// Why a QP has refused a request, or has failed.
struct FailureReason {
    /// The causes on which some code acts. No code may search `text`, which is for the user.
    enum class Cause : std::uint8_t { other, lkey_as_rkey };

    std::string text;
    Cause cause = Cause::other;
};

/// The reasons for the latest NAKs. A NAK carries only a code, so the responder leaves the reason
/// in the fabric's shared memory, where the requester finds it even if the responder has exited.
class NakReasonLog {
public:
    void post(std::uint32_t responder, std::uint32_t requester, const FailureReason& why) {
        Entry& entry = entries_[next_++ % entries_.size()];
        entry.connection = 0;
        entry.why = decltype(entry.why)::of(why.text);
        entry.cause = why.cause;
        entry.connection = connection_of(responder, requester);
    }

    /// Removes and returns the latest reason for this pair of QPs. It is empty if there is none.
    FailureReason take(std::uint32_t responder, std::uint32_t requester) {
        const std::uint32_t end = next_;
        for (std::uint32_t back = 1; back <= entries_.size(); ++back) {
            Entry& entry = entries_[(end - back) % entries_.size()];
            std::uint64_t connection = connection_of(responder, requester);
            if (entry.connection != connection) continue;
            FailureReason why{std::string(entry.why.view()), entry.cause};
            if (entry.connection.compare_exchange_strong(connection, 0)) return why;
        }
        return {};
    }

private:
    struct Entry {
        std::atomic<std::uint64_t> connection;
        FixedText<247> why;
        FailureReason::Cause cause;
    };

    static std::uint64_t connection_of(std::uint64_t responder, std::uint32_t requester) {
        return responder << 32 | requester;
    }

    std::atomic<std::uint32_t> next_;
    std::array<Entry, 128> entries_;
};

}  // namespace softhca::fabric
