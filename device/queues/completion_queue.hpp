#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>

#include "device/memory/domains.hpp"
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
    struct Options {
        std::shared_ptr<EventQueue> channel;
        ProtectionDomain* parent_domain = nullptr;
        bool has_timestamps = false;
        bool ignores_overrun = false;  ///< the oldest completions then make room for new ones
    };

    /// Events name `handle`.
    CompletionQueue(Context& context, std::int64_t capacity, const Options& options,
                    const void* handle);

    /// Runs the engine, and then takes what there is.
    std::size_t poll(std::span<ibv_wc> completions) {
        check_poll();
        return poll(completions, nullptr);
    }
    /// Throws if a fault has the program's call fail.
    void check_poll() { context_.check_fast_call("ibv_poll_cq"); }
    /// As poll() for one completion, with the time at which it came if that is kept. A call may
    /// take several this way, so check_poll() is left to the caller.
    bool poll_one(ibv_wc& completion, transport::Time& time) {
        return poll({&completion, 1}, &time) > 0;
    }
    void resize(std::int64_t capacity);
    void arm(bool solicited_only);
    void note_event_read();
    DeliveredEvents close();

    // For QPs, which hold the tables' lock.

    /// Returns false if the queue has overrun, now or before.
    bool push(CompletionOrigin& origin, std::span<const transport::Completion> completions);
    /// Behaves from now on as if it had.
    void overrun(std::string_view cause);
    /// Removes a QP's completions, in constant time on average.
    void discard(const CompletionOrigin& origin);
    /// In a forked child: the event that was asked for is the parent's, who shares the channel.
    void abandon() { arming_ = Arming::none; }

private:
    enum class Arming : std::uint8_t { none, solicited, any };

    struct Entry {
        transport::Completion completion;
        std::uint32_t qpn;
        bool has_raised_event;
        /// The widest arming for which neither this entry nor an older one can raise an event.
        Arming searched_for;
        CompletionOrigin* origin;  ///< may be gone if it is a receive from an XRC SRQ
        transport::Time time;
    };

    [[gnu::flatten]] std::size_t poll(std::span<ibv_wc> completions, transport::Time* time);
    std::size_t take(std::span<ibv_wc> completions, transport::Time* time);
    void take_into(ibv_wc& completion, transport::Time* time);
    const Entry& take_oldest();
    bool is_discarded(std::uint32_t place) const;
    [[gnu::cold, gnu::noinline]] std::size_t take_among_discarded(std::span<ibv_wc> completions,
                                                                  transport::Time* time);
    void skip_discarded();
    /// Closes the gaps that discarded entries leave, and discards those of `qpn` too.
    [[gnu::cold, gnu::noinline]] void compact(std::uint32_t qpn = 0);
    /// How many of the oldest completions cannot raise the event that the queue is armed for.
    std::uint32_t count_searched() const;
    /// For an armed queue. Passes over the `first` oldest completions.
    [[gnu::noinline]] void raise_event_if_due(std::size_t first);
    [[gnu::cold, gnu::noinline]] void report_overrun(std::string_view comment);
    std::pmr::memory_resource* memory() const;

    Context& context_;
    const Options options_;
    Use<ProtectionDomain> parent_domain_;
    std::uint32_t capacity_;
    os::SpinLock lock_;
    transport::Slots<Entry> entries_;
    std::uint32_t oldest_ = 0;
    std::atomic<std::uint32_t> size_ = 0;  ///< written under the lock; an empty poll takes none
    Arming arming_ = Arming::none;
    bool has_overrun_ = false;
    EventSource completion_events_;
    EventSource async_events_;
    /// For each QP, the place before which its entries are discarded. They stay, and count in
    /// `size_`, until they are passed or their room is needed. The oldest is never one of them.
    std::unordered_map<std::uint32_t, std::uint32_t> discarded_before_;
    Holding holding_{context_, {.cqs = 1}};
    std::uint32_t compact_at_ = 0;  ///< the earliest of those places
};

}  // namespace softhca::device
