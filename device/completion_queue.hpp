#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "device/context.hpp"
#include "os/spin_lock.hpp"
#include "transport/slots.hpp"
#include "transport/work.hpp"

namespace softhca::device {

/// What a CQ knows of a QP that completes into it.
struct CompletionOrigin {
    std::uint32_t qpn = 0;
    /// A send's slot is free once its completion, or a later one, has been polled.
    std::atomic<std::uint32_t> sends_polled = 0;
};

/// How many events of an object the application has been given, and so has to acknowledge.
struct DeliveredEvents {
    std::uint32_t completion = 0;
    std::uint32_t asynchronous = 0;
};

class CompletionQueue : public Usable {
public:
    /// Events name `handle`. The channel may be null.
    CompletionQueue(Context& context, int capacity, std::shared_ptr<EventQueue> channel,
                    const void* handle);

    Context& context() const { return context_; }
    std::uint32_t capacity() const { return capacity_; }

    /// Runs the engine, and then takes what there is.
    std::size_t poll(std::span<ibv_wc> completions);
    void arm(bool solicited_only);
    void note_event_read();
    DeliveredEvents close();

    // For QPs, which hold the tables' lock.

    /// Returns false if the queue has overrun, now or before.
    bool push(CompletionOrigin& origin, std::span<const transport::Completion> completions);
    void discard(const CompletionOrigin& origin);
    /// In a forked child: the event that was asked for is the parent's, who shares the channel.
    void abandon() { arming_ = Arming::none; }

private:
    enum class Arming : std::uint8_t { none, solicited, any };

    struct Entry {
        transport::Completion completion;
        CompletionOrigin* origin;
    };

    std::size_t take(std::span<ibv_wc> completions);

    Context& context_;
    std::uint32_t capacity_;
    os::SpinLock lock_;
    transport::Slots<Entry> entries_;
    std::uint32_t oldest_ = 0;
    std::atomic<std::uint32_t> size_ = 0;  ///< written under the lock; an empty poll takes none
    Arming arming_ = Arming::none;
    bool has_overrun_ = false;
    std::shared_ptr<EventQueue> channel_;
    EventSource completion_events_;
    EventSource async_events_;
};

}  // namespace softhca::device
