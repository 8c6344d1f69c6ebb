#pragma once

#include <algorithm>
#include <array>
#include <chrono>

namespace softhca::device {

/// The subjects of recent messages, so that a trouble which goes on is told only once. It
/// allocates nothing, and a flood of subjects gives no flood of messages.
template <typename Subject>
class Recent {
public:
    /// Notes the subject. True unless it has come up within the last 10 s, or too many others have.
    bool is_news(const Subject& subject) {
        const Clock::time_point now = Clock::now();
        const auto is_over = [&](const Entry& entry) { return entry.until < now; };
        auto entry = std::ranges::find(entries_, subject, &Entry::subject);
        if (entry == entries_.end()) entry = std::ranges::find_if(entries_, is_over);
        if (entry == entries_.end()) return false;
        const bool was_over = is_over(*entry);
        *entry = {subject, now + std::chrono::seconds(10)};
        return was_over;
    }

private:
    using Clock = std::chrono::steady_clock;

    struct Entry {
        Subject subject{};
        Clock::time_point until;
    };

    std::array<Entry, 16> entries_;
};

}  // namespace softhca::device
