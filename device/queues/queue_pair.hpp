#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "device/queues/frame_interceptor.hpp"

namespace softhca::device {

/// A QP as the verbs and the engine see it. Each of its entry points takes the QP's lock, hands the
/// event to one of the parts below, and then calls progress().
///
/// - QpTransport has the work queues and the transport's endpoint.
/// - QpStateMachine, within that, has the state and the attributes.
/// - QpDiagnostics, likewise, counts and explains errors.
/// - QpTx leads to the link.
/// - FrameInterceptor exists only while there are faults or a capture.
///
/// The QP's lock comes after the object lock, and before those of links, CQs, SRQs and windows.
class QueuePair final : PacketHandler {
public:
    /// Events name `handle`.
    QueuePair(Context& context, const QpInitAttr& wanted, const void* handle);
    QueuePair(const QueuePair&) = delete;
    ~QueuePair();

    // Not analysed, since these never change and so need no lock.
    std::uint32_t number() const NO_THREAD_SAFETY_ANALYSIS { return transport_.number(); }
    const QpInitAttr& init_attr() const NO_THREAD_SAFETY_ANALYSIS { return transport_.init_attr(); }

    void modify(const ibv_qp_attr& changes, int mask);
    ibv_qp_attr query();
    /// Why it last went into error, with what is known of its peer's part.
    fabric::FailureReason last_failure();
    /// Frames find a group by its GID alone. As in Linux, detaching must name the same LID.
    void attach(const transport::IpAddress& group, std::uint16_t lid);
    void detach(const transport::IpAddress& group, std::uint16_t lid);
    /// Throws EBUSY while it is attached to a group, as Linux's ib_uverbs_destroy_qp does.
    void require_detached();
    /// Ends its events. Returns how many the application has been given.
    std::uint32_t close();

    // These stop at the first bad request, point `bad` at it, and return an errno.
    [[gnu::flatten]] int post_send(ibv_send_wr* list, ibv_send_wr** bad,
                                   Posting posting = Posting::list);
    [[gnu::flatten]] int post_receive(ibv_recv_wr* list, ibv_recv_wr** bad);

private:
    // PacketHandler
    [[gnu::flatten]] std::size_t receive(std::span<const transport::Frame> frames) override
        REQUIRES_SHARED(the_object_lock);
    [[gnu::noinline]] std::size_t receive_any(std::span<const transport::Frame> frames)
        REQUIRES_SHARED(the_object_lock);
    [[gnu::cold, gnu::noinline]] void progress_after_failure() REQUIRES_SHARED(the_object_lock);
    void take_turn() override REQUIRES_SHARED(the_object_lock);
    void prepare_tick(transport::Time asked) override REQUIRES_SHARED(the_object_lock);
    void tick(transport::Time asked) override REQUIRES_SHARED(the_object_lock);
    // Not analysed, since the record stays in place and the caller adds to it atomically.
    fabric::Counters* counters() override NO_THREAD_SAFETY_ANALYSIS {
        return &transport_.machine().record().counters;
    }
    void apply_config(std::span<const fabric::Rule> one_shots) override REQUIRES(the_object_lock);
    void finish_accesses() override REQUIRES_SHARED(the_object_lock);
    void finish_deferred_work() override REQUIRES_SHARED(the_object_lock);
    void add_facts(Facts& facts) override REQUIRES(the_object_lock);
    void abandon() override REQUIRES(the_object_lock);

    /// Runs after every event: transmits, pushes completions and sets the timer. It never throws,
    /// and tries what it cannot do now again at the next lazy tick.
    void progress() REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    [[gnu::cold, gnu::noinline]] void defer_progress(const std::exception& error) REQUIRES(lock_)
        REQUIRES_SHARED(the_object_lock);
    [[gnu::noinline]] void progress_any() REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    // The steps of progress(). `endpoint` is this QP's, as whichever type the caller knows.
    void transmit(auto& endpoint) REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    void transmit_any() REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    void handle_transmit_errors() REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    void publish_outcome(auto& endpoint) REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    void set_lazy_tick(bool is_wanted) REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    /// Asks the engine for a tick, unless an earlier one is on its way.
    void schedule_tick(transport::Time when) REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    transport::LinkBacklog& link_backlog() REQUIRES(lock_) REQUIRES_SHARED(the_object_lock);
    /// Creates or destroys the interceptor, as the faults and the capture require.
    void update_interceptor() REQUIRES(lock_, the_object_lock);
    [[gnu::noinline]] void prepare_post(SharedObjectLock& object_lock)
        REQUIRES_SHARED(the_object_lock);
    void keep_order_of_qps() REQUIRES_SHARED(the_object_lock);

    void pause_before_stopping();
    /// Null unless the peer may still need the last acknowledgement of this QP.
    std::unique_ptr<TimeWaitQp> make_time_wait_qp() REQUIRES(lock_, the_object_lock);

    /// Whether the process has so many QPs that this one is unlikely to be in the cache.
    static bool may_be_cold() {
        return policy::prefetch_cold_qps &&
               count.load(std::memory_order_relaxed) > policy::max_warm_qps;
    }
    // Not analysed, since it only takes addresses.
    [[gnu::noinline]] void prefetch_self() const NO_THREAD_SAFETY_ANALYSIS;

    static inline std::atomic<std::uint32_t> count = 0;  ///< of this process's QPs

    Context& context_;
    Engine* engine_;  ///< null in a forked child
    std::unique_ptr<FrameInterceptor> interceptor_ GUARDED_BY(the_object_lock) PT_GUARDED_BY(lock_);
    /// Whether it may take the short path: it is standard RC or XRC, with a link, no
    /// interceptor and no chaos.
    bool is_plain_ GUARDED_BY(the_object_lock) = false;
    os::SpinLock lock_;
    bool has_lazy_tick_ GUARDED_BY(lock_) = false;  ///< see Timers::set_lazy_tick
    transport::Time next_tick_ GUARDED_BY(lock_) = transport::never;
    std::optional<QpTx> tx_ GUARDED_BY(lock_);  ///< empty in a forked child
    QpTransport transport_ GUARDED_BY(lock_);
    /// The multicast groups that it is attached to, each with the LIDs that were given for it.
    std::map<transport::IpAddress, std::set<std::uint16_t>> groups_ GUARDED_BY(the_object_lock);
};

}  // namespace softhca::device
