#pragma once

#include <boost/container/small_vector.hpp>
#include <infiniband/verbs.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "device/engine/qp_tx.hpp"
#include "device/memory/keyed_memory.hpp"
#include "device/queues/completion_queue.hpp"
#include "device/queues/receive_source.hpp"
#include "transport/factory/make_endpoint.hpp"

namespace softhca::device {

class Tap;

/// A QP: its state, its queues, and the transport that it hosts on the engine.
class QueuePair final : Station, transport::Host {
public:
    struct Shape {
        ibv_qp_type type = IBV_QPT_RC;
        ProtectionDomain* domain = nullptr;
        CompletionQueue* send_cq = nullptr;
        CompletionQueue* receive_cq = nullptr;
        SharedReceiveQueue* srq = nullptr;
        XrcDomainHandle* xrc_domain = nullptr;
        ibv_qp_cap capacity{};
        bool signals_all = false;
    };

    /// Events name `handle`.
    QueuePair(Context& context, const Shape& shape, const void* handle);
    QueuePair(const QueuePair&) = delete;
    ~QueuePair();

    std::uint32_t number() const { return origin_.qpn; }
    const Shape& shape() const { return shape_; }

    void modify(const ibv_qp_attr& changes, int mask);
    ibv_qp_attr query();
    /// Why it last went into error, with what is known of its peer's part.
    std::string last_failure();
    /// Frames find a group by its GID alone. As in Linux, detaching must name the same LID.
    void attach(const transport::IpAddress& group, std::uint16_t lid);
    void detach(const transport::IpAddress& group, std::uint16_t lid);
    /// Throws EBUSY while it is attached to a group.
    void require_detached();
    /// Ends its events. Returns how many the application has been given.
    std::uint32_t close();

    enum class Posting {
        list,         ///< requests before a bad one run
        whole_batch,  ///< none runs if one is bad
        window_call,  ///< the one request stands for ibv_bind_mw
    };
    // These stop at the first bad request, point `bad` at it, and return an errno.
    [[gnu::flatten]] int post_send(ibv_send_wr* list, ibv_send_wr** bad,
                                   Posting posting = Posting::list);
    [[gnu::flatten]] int post_receive(ibv_recv_wr* list, ibv_recv_wr** bad);

private:
    // Station
    [[gnu::flatten]] std::size_t receive(std::span<const transport::Frame> frames) override;
    void take_turn() override;
    void prepare_tick(transport::Time asked) override;
    void tick(transport::Time asked) override;
    Counters* counters() override { return &record_->counters; }
    void review(std::span<const Rule> blows) override;
    void abandon() override;

    // Host
    transport::Memory& memory() override { return memory_; }
    bool select_srq(std::uint32_t number) override;
    bool claim_receive(transport::Receive& receive) override;
    std::optional<std::uint32_t> free_receives() const override {
        return receives_.free_receives();
    }
    transport::Time now() const override { return transport::Time::clock::now(); }
    void complete(const transport::Completion& completion) override;
    void count_sent(std::uint64_t bytes) override {
        record_->counters[Counter::sent_payload] += bytes;
    }
    void count_received(std::uint64_t bytes) override {
        record_->counters[Counter::received_payload] += bytes;
    }
    [[gnu::cold, gnu::noinline]] void note(transport::Incident incident) override;
    [[gnu::cold, gnu::noinline]] void fail(const transport::Failure& failure) override;

    ibv_qp_state state() const { return settings_.qp_state; }
    bool has_failed() const { return state() >= IBV_QPS_SQE; }
    bool is_datagram() const { return shape_.type == IBV_QPT_UD; }
    void apply(const ibv_qp_attr& next, int mask);
    void enter(ibv_qp_state state, ibv_qp_state previous);
    void pause_before_stopping();
    bool has_peer_elsewhere();
    void follow_port();
    void publish_settings(int mask);
    void set_state(ibv_qp_state state);
    void reset();
    /// Returns how many were strays.
    std::size_t deliver(std::span<const transport::Frame> frames);
    void aim_at(const transport::Recipient& recipient);
    [[gnu::cold, gnu::noinline]] void check_call(std::string_view verb);
    bool heeds_notifications() const;
    bool accepts(const transport::Frame& frame);

    int enqueue(const ibv_send_wr& request, Posting posting);
    template <typename... Parts>
    [[gnu::cold, gnu::noinline]] int refuse(int code, const Parts&... why) const {
        return refuse_request(code, label_, why...);
    }

    static bool may_be_cold();
    [[gnu::noinline]] void prefetch_self() const;
    [[gnu::noinline]] void prefetch_parts() const;
    /// Never throws. What it cannot do now, it tries again in the engine's next round.
    void settle();
    [[gnu::cold, gnu::noinline]] void settle_later(const std::exception& error);
    void ask_for_tick(transport::Time when);
    void transmit();
    [[gnu::cold, gnu::noinline]] void flush();
    [[gnu::cold, gnu::noinline]] void announce_quiet();
    bool publish();
    /// Makes room for a completion, even when memory is exhausted.
    transport::Completion& add_finished();
    void explain(const transport::Failure& failure, bool is_responder);
    CompletionQueue* queue_for(const transport::Completion& completion) const;
    std::pmr::memory_resource* queue_memory() const;
    void discard_completions();

    // queue_pair_faults.cpp
    void fit_tap();
    [[gnu::cold, gnu::noinline]] std::size_t receive_tapped(
        std::span<const transport::Frame> frames);
    [[gnu::cold, gnu::noinline]] bool transmit_tapped(transport::FrameSink& link);
    [[gnu::cold, gnu::noinline]] void drain_before_fault(
        std::shared_lock<os::ReadMostlyLock>& tables);
    [[gnu::cold, gnu::noinline]] void tend_tap();
    void send_late_frames(transport::Time now);
    void heed_tap();
    bool is_held_back() const;
    bool has_waiting_answer() const;
    transport::LinkBacklog& link_backlog();
    void suffer(const Fault& fault, Direction direction);
    [[gnu::cold, gnu::noinline]] void explain_unreached_peer();
    [[gnu::cold, gnu::noinline]] void break_down(std::string_view cause,
                                                 std::optional<ibv_event_type> event);

    static inline std::atomic<std::uint32_t> population = 0;  ///< of this process

    Context& context_;
    const Shape shape_;
    Use<ProtectionDomain> domain_;
    Use<CompletionQueue> send_cq_;
    Engine* engine_;  ///< null in a forked child

    QpRecord* record_ = nullptr;  ///< likewise
    std::unique_ptr<Tap> tap_;    ///< null unless there are faults or a capture
    os::SpinLock lock_;
    CompletionOrigin origin_;
    transport::Attributes attributes_;
    transport::SendQueue sends_;
    ReceiveSource receives_;
    KeyedMemory memory_;
    std::unique_ptr<transport::Endpoint> endpoint_;
    std::optional<Uplink> uplink_;
    transport::Time next_tick_ = transport::never;
    bool is_in_round_ = false;
    bool is_established_ = false;
    bool has_left_srq_ = false;
    bool has_named_foreign_peer_ = false;
    bool receives_are_hidden_ = false;
    /// Held back until the acknowledgement has left: whoever polls them may exit at once.
    boost::container::small_vector<transport::Completion, 1> finished_;

    ibv_qp_attr settings_{};  ///< from here on, the data path needs only the state
    std::optional<transport::NetworkHeader> path_;
    std::string label_;
    std::string last_failure_;
    std::map<transport::IpAddress, std::set<std::uint16_t>> groups_;  ///< with their LIDs
    EventSource events_;
};

}  // namespace softhca::device
