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

/// A completion as a CQ keeps it. It is in its final form from the start.
struct Cqe {
    ibv_wc completion;
    /// Of a send, and otherwise null. A receive from an XRC SRQ may outlive its QP.
    CompletionOrigin* sender;
    std::uint32_t sends_finished;  ///< see transport::Completion
    /// A whole word, so that a Cqe is copied in aligned pieces, which the next load can forward.
    std::uint32_t is_solicited;

    Cqe(const transport::Completion& from, CompletionOrigin& origin);
};

/// How many events of an object the application has been given, and so has to acknowledge.
struct DeliveredEvents {
    std::uint32_t completion = 0;
    std::uint32_t asynchronous = 0;
};

/// A CQ: a ring of completions that QPs push and the application polls, and the events that it
/// raises. Its lock comes after the lock of a QP.
class CompletionQueue : public UseCounted {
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

    /// Lets the engine make progress, and then takes the completions that there are.
    std::size_t poll(std::span<ibv_wc> completions) {
        check_poll();
        return poll(completions, nullptr);
    }
    /// Throws if a fault fails this ibv_poll_cq.
    void check_poll() { context_.check_fast_call("ibv_poll_cq"); }
    /// As poll() for one completion, with the time at which it came if that is kept. A call may
    /// take several this way, so check_poll() is left to the caller.
    bool poll_one(ibv_wc& completion, transport::Time& time) {
        return poll({&completion, 1}, &time) > 0;
    }
    void resize(std::int64_t capacity);
    void arm(bool solicited_only);
    /// The application has read an event from the channel.
    void note_event_read();
    /// Ends its events.
    DeliveredEvents close();

    // For --chaos

    /// At least as many as a poll would find.
    std::uint32_t size() const { return size_.load(std::memory_order_relaxed); }
    /// Keeps the completions that it holds now from raising an event at a later arming.
    void suppress_events_of_unpolled();
    /// Uses up the arming for an event that no completion has caused.
    void raise_event_if_armed();

    // For QPs

    /// Returns false if the queue has overrun, now or before.
    bool push(std::span<const Cqe> completions) REQUIRES_SHARED(the_object_lock);
    /// Injects an overrun.
    void overrun(std::string_view cause) REQUIRES_SHARED(the_object_lock);
    /// Removes a QP's completions, in constant time on average.
    void discard(const CompletionOrigin& origin) REQUIRES_SHARED(the_object_lock);
    /// Disarms the CQ in a forked child, since the event would go to the parent, which shares the
    /// channel. Not analysed, since the child has only this thread.
    void abandon() NO_THREAD_SAFETY_ANALYSIS { arming_ = Arming::none; }

private:
    enum class Arming : std::uint8_t { none, solicited, any };

    struct Entry {
        Cqe cqe;
        bool has_raised_event;
        /// The widest arming for which neither this entry nor an older one can raise an event.
        Arming examined_for;
        transport::Time time;  ///< set only if the CQ has timestamps

        std::uint32_t qpn() const { return cqe.completion.qp_num; }
    };

    [[gnu::flatten]] std::size_t poll(std::span<ibv_wc> completions, transport::Time* time);
    [[gnu::noinline]] void note_empty_poll();
    /// Stores completions for which there is room, behind the `first` that it holds.
    void append(std::span<const Cqe> completions, std::uint32_t first) REQUIRES(lock_);
    [[gnu::cold, gnu::noinline]] bool push_without_room(std::span<const Cqe> completions)
        REQUIRES(lock_);
    std::size_t take(std::span<ibv_wc> completions, transport::Time* time);
    void take_into(ibv_wc& completion, transport::Time* time) REQUIRES(lock_);
    const Entry& take_oldest() REQUIRES(lock_);
    bool is_discarded(std::uint32_t index) const REQUIRES(lock_);
    [[gnu::cold, gnu::noinline]] std::size_t take_among_discarded(std::span<ibv_wc> completions,
                                                                  transport::Time* time)
        REQUIRES(lock_);
    void skip_discarded() REQUIRES(lock_);
    /// Closes the gaps that discarded entries leave, and discards those of `qpn` too.
    [[gnu::cold, gnu::noinline]] void compact(std::uint32_t qpn = 0) REQUIRES(lock_);
    /// Raises the event of an armed queue if a completion calls for it. Skips the `first` oldest.
    [[gnu::noinline]] void raise_event_if_due(std::size_t first) REQUIRES(lock_);
    [[gnu::cold, gnu::noinline]] void report_overrun(std::string_view comment) REQUIRES(lock_);

    void add_facts(Facts& facts);

    Context& context_;
    const Options options_;
    Use<ProtectionDomain> parent_domain_;
    std::uint32_t capacity_ GUARDED_BY(lock_);
    os::SpinLock lock_;
    transport::Slots<Entry> entries_ GUARDED_BY(lock_);
    std::uint32_t oldest_ GUARDED_BY(lock_) = 0;
    std::atomic<std::uint32_t> size_ = 0;  ///< written under the lock; an empty poll takes none
    Arming arming_ GUARDED_BY(lock_) = Arming::none;
    bool has_overrun_ GUARDED_BY(lock_) = false;
    EventSource completion_events_ GUARDED_BY(lock_);
    EventSource async_events_ GUARDED_BY(lock_);
    /// For each QP, the index before which its entries are discarded. They stay, and count in
    /// `size_`, until they are passed or their room is needed. The oldest is never one of them.
    std::unordered_map<std::uint32_t, std::uint32_t> discarded_before_ GUARDED_BY(lock_);
    ResourceCharge charge_{context_, {.cqs = 1}};
    std::uint32_t compact_at_ GUARDED_BY(lock_) = 0;   ///< the earliest of those indices
    policy::Hint<bool> was_found_empty_;               ///< since facts were last gathered
    std::uint32_t empty_polls_ GUARDED_BY(lock_) = 0;  ///< as in Facts::Cq
    std::atomic<std::uint32_t> events_read_ = 0;
    FactSources::Entry facts_{context_.process_state().fact_sources(),
                              [this](Facts& facts) { add_facts(facts); }};
};

}  // namespace softhca::device
