#pragma once

#include <algorithm>
#include <array>
#include <chrono>

namespace softhca::os {

/// Remembers the subjects of recent log messages, so that a lasting problem is logged only once. It
/// allocates nothing, and holds 16 subjects, which also limits the rate of messages.
template <typename Subject>
class RepeatFilter {
public:
    /// Records the subject. Returns false if it was seen in the last 10 s, or the filter is full.
    bool should_log(const Subject& subject) {
        const Clock::time_point now = Clock::now();
        const auto has_expired = [&](const Entry& entry) { return entry.until < now; };
        auto entry = std::ranges::find(entries_, subject, &Entry::subject);
        if (entry == entries_.end()) entry = std::ranges::find_if(entries_, has_expired);
        if (entry == entries_.end()) return false;
        const bool had_expired = has_expired(*entry);
        *entry = {subject, now + std::chrono::seconds(10)};
        return had_expired;
    }

private:
    using Clock = std::chrono::steady_clock;

    struct Entry {
        Subject subject{};
        Clock::time_point until;
    };

    std::array<Entry, 16> entries_;
};

}  // namespace softhca::os
