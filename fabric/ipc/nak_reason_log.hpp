#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "fabric/config/adapter.hpp"

namespace softhca::device {

/// Why responders have lately refused requests. A NAK has only a code, so they leave the reason
/// here, in the fabric's shared memory, where it outlasts them.
class Refusals {
public:
    void post(std::uint32_t responder, std::uint32_t requester, std::string_view why) {
        Entry& entry = entries_[next_++ % entries_.size()];
        entry.connection = 0;
        entry.why = decltype(entry.why)::of(why);
        entry.connection = connection_of(responder, requester);
    }

    /// The latest between these two, or nothing.
    std::string take(std::uint32_t responder, std::uint32_t requester) {
        const std::uint32_t end = next_;
        for (std::uint32_t back = 1; back <= entries_.size(); ++back) {
            Entry& entry = entries_[(end - back) % entries_.size()];
            std::uint64_t connection = connection_of(responder, requester);
            if (entry.connection != connection) continue;
            const auto why = entry.why;
            if (entry.connection.compare_exchange_strong(connection, 0)) {
                return std::string(why.view());
            }
        }
        return {};
    }

private:
    struct Entry {
        std::atomic<std::uint64_t> connection;
        FixedText<248> why;
    };

    static std::uint64_t connection_of(std::uint64_t responder, std::uint32_t requester) {
        return responder << 32 | requester;
    }

    std::atomic<std::uint32_t> next_;
    std::array<Entry, 128> entries_;
};

}  // namespace softhca::device
