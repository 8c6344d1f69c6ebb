// A QP's life: creation, changes of state, and destruction. See also queue_pair_traffic.cpp,
// queue_pair_errors.cpp and queue_pair_faults.cpp.
#include "device/queues/queue_pair.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "device/queues/frame_interceptor.hpp"
#include "device/queues/path.hpp"
#include "device/queues/qp_transition.hpp"
#include "device/queues/translation.hpp"
#include "fabric/config/limits.hpp"
#include "os/race_detector.hpp"
#include "transport/design/design.hpp"
#include "transport/wire/ecn.hpp"

namespace softhca::device {
namespace {

transport::Service service_of(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC: return transport::Service::rc;
    case IBV_QPT_UC: return transport::Service::uc;
    case IBV_QPT_UD: return transport::Service::ud;
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV: return transport::Service::xrc;
    default: throw os::Error(EOPNOTSUPP, "QP type ", name_of(type), " is not supported");
    }
}

const transport::Design* design_for(Context& context, ibv_qp_type type) {
    const bool is_reliable = type != IBV_QPT_UC && type != IBV_QPT_UD;
    return is_reliable ? context.attachment().settings().design.get() : nullptr;
}

/// Drops what this type of QP has no use for, and checks the rest.
QueuePair::Shape checked_shape(const Context& context, QueuePair::Shape shape) {
    if (shape.type == IBV_QPT_XRC_RECV) {
        if (shape.xrc_domain == nullptr)
            throw os::Error(EINVAL, "an XRC receive QP needs an XRC domain");
        return {.type = shape.type, .xrc_domain = shape.xrc_domain};
    }
    const bool receives = service_of(shape.type) != transport::Service::xrc;
    shape.xrc_domain = nullptr;
    if (!receives) {
        shape.receive_cq = nullptr;
        shape.srq = nullptr;
    }
    if (shape.domain == nullptr || shape.send_cq == nullptr ||
        (receives && shape.receive_cq == nullptr)) {
        throw os::Error(EINVAL, "a QP needs a PD, a send_cq and a recv_cq");
    }
    if (shape.srq != nullptr && (shape.type == IBV_QPT_UC || shape.srq->cq() != nullptr)) {
        throw os::Error(EINVAL, "only RC and UD QPs can have an SRQ, and only a basic one");
    }
    ibv_qp_cap& capacity = shape.capacity;
    if (!receives || shape.srq != nullptr) capacity.max_recv_wr = capacity.max_recv_sge = 0;
    context.require("max_send_wr", capacity.max_send_wr, 0, Limit::max_qp_wr);
    context.require("max_recv_wr", capacity.max_recv_wr, 0, Limit::max_qp_wr);
    context.require("max_send_sge", capacity.max_send_sge, 0, Limit::max_sge);
    context.require("max_recv_sge", capacity.max_recv_sge, 0, Limit::max_sge);
    // No query tells this limit, so libfabric finds it by bisection.
    context.require<os::ExpectedError>("max_inline_data", capacity.max_inline_data, 0,
                                       Limit::max_inline_data);
    return shape;
}

}  // namespace

QueuePair::QueuePair(Context& context, const Shape& shape, const void* handle)
    : context_(context),
      shape_(checked_shape(context, shape)),
      domain_(shape_.domain),
      send_cq_(shape_.send_cq),
      engine_(&context_.attachment().engine_for(context_.adapter())),
      attributes_{.service = service_of(shape_.type),
                  .design = design_for(context, shape_.type),
                  .mtu = context_.active_mtu()},
      sends_(shape_.capacity.max_send_wr, shape_.capacity.max_send_sge,
             shape_.capacity.max_inline_data, queue_memory()),
      receives_({shape_.capacity.max_recv_wr, shape_.capacity.max_recv_sge, queue_memory()},
                shape_.receive_cq, shape_.srq, shape_.xrc_domain),
      memory_(context_.keys()),
      endpoint_(transport::Endpoint::create(attributes_, sends_, *this)),
      settings_{.cap = shape_.capacity},
      events_(&context_.async_events(), handle) {
    memory_.set_domains(domain_.get(),
                        shape_.srq != nullptr ? &shape_.srq->domain() : domain_.get());
    const auto reservation = engine_->reserve_number();
    const std::lock_guard tables(context_.tables());
    attributes_.own_qp = origin_.qpn = engine_->add_station(*this);
    uplink_.emplace(engine_->outputs(), number());
    label_ = os::text(context_.name(), ": QP ", os::Hex{number()});

    static constinit std::atomic<std::uint32_t> qps_made = 0;
    record_ = &engine_->board().record_of(number());
    *record_ = {
        .qpn = number(), .type = shape_.type, .index = ++qps_made, .guid = context_.adapter().guid};
    fit_tap();
    ++population;
}

std::pmr::memory_resource* QueuePair::queue_memory() const {
    return domain_ ? domain_->queue_memory() : std::pmr::new_delete_resource();
}

QueuePair::~QueuePair() {
    --population;
    const std::lock_guard tables(context_.tables());
    discard_completions();
    if (engine_ == nullptr) return;
    uplink_->set_answer_waiting(false);
    for (const auto& [group, lids] : groups_) {
        engine_->detach(group, port_towards(context_.adapter(), group), *this);
    }

    try {
        // What a fault delays has left the adapter, and so arrives all the same.
        for (transport::Time before = transport::at_once;
             tap_ && before != tap_->next_due(Direction::out);) {
            before = tap_->next_due(Direction::out);
            uplink_->begin_turn();
            send_late_frames(transport::never);
        }
        const bool is_cut_off = context_.is_dead() || context_.port().condition().is_cut_off() ||
                                (tap_ && tap_->loses_every_ack());
        std::unique_ptr<DepartedQp> stand_in;
        const std::optional<transport::Packet> ack = endpoint_->last_acknowledgement();
        const bool may_be_lost = uplink_->leads_to_port() || engine_->expects_loss();
        if (ack && !is_cut_off && (may_be_lost || endpoint_->wants_to_transmit())) {
            stand_in = std::make_unique<DepartedQp>(
                *uplink_, attributes_.route, *ack,
                [&board = engine_->board(), &adapter = context_.device().adapter,
                 capture = context_.attachment().capture()](transport::Bytes frame) {
                    board.count(adapter.guid, Counter::sent_packets);
                    board.count(adapter.guid, Counter::sent_bytes, frame.size());
                    if (capture != nullptr) capture->record(adapter, Direction::out, frame, "");
                });
        }
        engine_->remove_station(number(), std::move(stand_in));
    } catch (const std::bad_alloc&) {
        engine_->remove_station(number(), nullptr);  // and its last frames are lost
    }
    engine_->board().retire(*record_);
}

/// An adapter's firmware takes a while to stop a QP, which answers its peer meanwhile. Programs
/// count on that: MPICH's ranks each send a last empty write, and then stop their QPs without
/// waiting for the others' writes. One pause lets the peers of all QPs catch up, so it comes at
/// most once a second, and stopping many QPs stays quick.
void QueuePair::pause_before_stopping() {
    using namespace std::chrono_literals;
    static constinit std::atomic<transport::Time> next_pause = transport::at_once;
    {
        const std::shared_lock tables(context_.tables());
        if (!has_peer_elsewhere()) return;
        const transport::Time now = transport::Time::clock::now();
        if (now < next_pause.load()) return;
        next_pause = now + 1s;
        engine_->expect_sleep();
    }
    std::this_thread::sleep_for(10ms);
}

/// Whether a QP of another process may be waiting for this one's acknowledgements.
bool QueuePair::has_peer_elsewhere() {
    const std::lock_guard lock(lock_);
    if (!is_established_ || has_failed() || is_datagram() || shape_.type == IBV_QPT_UC)
        return false;
    const MemberId peer = engine_->membership().owner_of(attributes_.remote_qp);
    return uplink_->leads_to_port() || (peer != 0 && peer != engine_->membership().id());
}

std::uint32_t QueuePair::close() {
    pause_before_stopping();
    const std::shared_lock tables(context_.tables());
    const std::lock_guard lock(lock_);
    return events_.close();
}

void QueuePair::attach(const transport::IpAddress& group, std::uint16_t lid) {
    if (!is_datagram()) throw os::Error(EINVAL, "only a UD QP can join a group");
    if (!group.is_multicast()) throw os::Error(EINVAL, group, " is not a multicast address");
    const Adapter& adapter = context_.adapter();
    if (adapter.is_infiniband() &&
        (lid < transport::first_multicast_lid || lid == transport::permissive_lid))
        throw os::Error(EINVAL, "the LID is ", os::Hex{lid}, ", but a group's is 0xc000 to 0xfffe");
    if (adapter.link == LinkKind::udp && group.is_v4() != adapter.gids[1].is_v4()) {
        throw os::Error(EINVAL, "a UDP port at ", adapter.gids[1], " cannot join ", group,
                        ", which is of the other IP family");
    }
    std::unique_lock tables(context_.tables());
    if (const auto joined = groups_.find(group); joined != groups_.end()) {
        joined->second.insert(lid);
        return;
    }
    const std::uint64_t port_guid = port_towards(adapter, group);
    if (engine_ != nullptr) engine_->attach(group, port_guid, *this);
    groups_[group] = {lid};
    tables.unlock();
    if (engine_ != nullptr && port_guid != 0) engine_->await_groups(port_guid);
}

void QueuePair::detach(const transport::IpAddress& group, std::uint16_t lid) {
    const std::lock_guard tables(context_.tables());
    const auto joined = groups_.find(group);
    if (joined == groups_.end() || joined->second.erase(lid) == 0)
        throw os::Error(EINVAL, "the QP is not attached to ", group, " with LID ", os::Hex{lid});
    if (!joined->second.empty()) return;
    groups_.erase(joined);
    if (engine_ != nullptr) engine_->detach(group, port_towards(context_.adapter(), group), *this);
}

void QueuePair::require_detached() {
    const std::shared_lock tables(context_.tables());
    if (!groups_.empty())
        throw os::Error(EBUSY, "it is still attached to the group ", groups_.begin()->first);
}

void QueuePair::abandon() {
    engine_ = nullptr;
    record_ = nullptr;
    tap_.reset();
    uplink_.reset();
    is_in_round_ = false;
    if (send_cq_) send_cq_->abandon();
    if (shape_.receive_cq != nullptr) shape_.receive_cq->abandon();
    has_left_srq_ = true;  // the parent, who shares the events, has not
    settings_.qp_state = IBV_QPS_ERR;
}

ibv_qp_attr QueuePair::query() {
    const std::shared_lock tables(context_.tables());
    const std::lock_guard lock(lock_);
    ibv_qp_attr result = settings_;
    result.cur_qp_state = state();
    if (path_ && result.ah_attr.is_global != 0) result.ah_attr.grh.hop_limit = path_->hop_limit;
    result.rq_psn = endpoint_->expected_psn().value();
    result.sq_psn = endpoint_->next_psn().value();
    return result;
}

void QueuePair::modify(const ibv_qp_attr& changes, int mask) {
    os::race_detector::note_request();
    if ((mask & IBV_QP_STATE) != 0 &&
        (changes.qp_state == IBV_QPS_ERR || changes.qp_state == IBV_QPS_RESET)) {
        pause_before_stopping();
        // An adapter would have dealt with all that has arrived.
        if (engine_ != nullptr) engine_->receive_arrivals();
    }
    const std::shared_lock tables(context_.tables());
    std::unique_lock lock(lock_);
    if (tap_) settle();  // delivers the delayed frames that are due
    const ibv_qp_state target = (mask & IBV_QP_STATE) != 0 ? changes.qp_state : state();
    try {
        if (engine_ == nullptr) throw os::Error(EINVAL, "it belongs to the parent process");
        apply(modified(context_, shape_.type, settings_, changes, mask), mask);
    } catch (const os::Error& error) {
        throw os::Error(error.code(), "QP ", os::Hex{number()}, " cannot enter ", name_of(target),
                        ": ", error.what());
    }
    settle();
    lock.unlock();
    engine_->finish_posting();
}

void QueuePair::apply(const ibv_qp_attr& next, int mask) {
    if (settings_.sq_draining != 0 && next.qp_state == IBV_QPS_SQD && (mask & ~IBV_QP_STATE) != 0) {
        throw os::Error(EINVAL, "its send queue has not drained yet");
    }
    if ((mask & IBV_QP_AV) != 0) {
        path_ = resolve_path(context_, next.ah_attr);
        attributes_.remote_qp = next.dest_qp_num;
        attributes_.mtu = bytes_of(next.path_mtu);
    }
    attributes_.qkey = next.qkey;
    attributes_.timeout = next.timeout;
    attributes_.retry_count = next.retry_cnt;
    attributes_.rnr_retry = next.rnr_retry;
    // The limit for requesters is the higher one, and a peer like us must not be overrun.
    attributes_.max_rd_atomic = static_cast<std::uint8_t>(
        std::min<std::uint64_t>(next.max_rd_atomic, context_.limit(Limit::max_qp_rd_atom)));
    attributes_.min_rnr_timer = next.min_rnr_timer;
    attributes_.max_dest_rd_atomic = next.max_dest_rd_atomic;
    attributes_.allows_read = (next.qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0;
    attributes_.allows_write = (next.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) != 0;
    attributes_.allows_atomic = (next.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) != 0;

    const ibv_qp_state previous = std::exchange(settings_, next).qp_state;
    if (next.qp_state == IBV_QPS_RESET) path_.reset();
    follow_port();
    if (next.qp_state != previous) enter(next.qp_state, previous);
    publish_settings(mask);
}

/// Brings up to date all that a subnet manager can change under the QP.
void QueuePair::follow_port() {
    attributes_.pkey = context_.port().end_port().pkeys[settings_.pkey_index];
    if (!path_) return;
    transport::NetworkHeader header = *path_;
    complete_path(context_, header, number(), attributes_.remote_qp);
    const transport::Design* design = attributes_.design;
    if (heeds_notifications() && !header.is_infiniband()) {
        header.traffic_class =
            (header.traffic_class & ~3) | static_cast<int>(transport::Ecn::capable);
    }
    attributes_.route = transport::Route(header);
    const std::uint64_t port_guid = port_towards(context_.device().adapter, header.destination);
    attributes_.window = port_guid == 0 ? limits::window_on_rings : limits::window_on_ports;
    if (design != nullptr && design->window != 0) attributes_.window = design->window;
    // A design under study is not mixed with our own ways to cope with loss.
    attributes_.is_lossy = port_guid != 0 && (design == nullptr || design->is_standard());
    const bool has_route = is_routed(context_, header, attributes_.remote_qp);
    uplink_->aim_at(has_route ? attributes_.remote_qp : Uplink::nobody, port_guid);
    const PathEnds ends = ends_of(context_, header);
    record_->address = ends.source;
    record_->peer_address = ends.destination;
}

void QueuePair::publish_settings(int mask) {
    const transport::Psn send_psn(settings_.sq_psn);
    const transport::Psn receive_psn(settings_.rq_psn);
    if (tap_ && (mask & (IBV_QP_SQ_PSN | IBV_QP_RQ_PSN)) != 0)
        tap_->set_first_psns(send_psn, receive_psn);
    if (state() == IBV_QPS_RESET) record_->address = record_->peer_address = {};
    record_->peer_qpn = settings_.dest_qp_num;
    record_->mtu = settings_.path_mtu != 0 ? bytes_of(settings_.path_mtu) : 0;
    record_->first_send_psn = send_psn.value();
    record_->first_receive_psn = receive_psn.value();
    record_->max_rd_atomic = attributes_.max_rd_atomic;
    record_->max_dest_rd_atomic = settings_.max_dest_rd_atomic;
    set_state(state());
}

void QueuePair::set_state(ibv_qp_state state) {
    settings_.qp_state = record_->state = state;
}

std::string QueuePair::last_failure() {
    const std::shared_lock tables(context_.tables());
    const std::lock_guard lock(lock_);
    return last_failure_;
}

void QueuePair::enter(ibv_qp_state state, ibv_qp_state previous) {
    settings_.sq_draining = state == IBV_QPS_SQD ? 1 : 0;
    switch (state) {
    case IBV_QPS_RESET: return reset();
    case IBV_QPS_RTR: return endpoint_->start_receiving(transport::Psn(settings_.rq_psn));
    case IBV_QPS_RTS:
        if (previous != IBV_QPS_RTR) return endpoint_->pause_sending(false);
        return endpoint_->start_sending(transport::Psn(settings_.sq_psn));
    case IBV_QPS_SQD: return endpoint_->pause_sending(true);
    default: return;
    }
}

void QueuePair::reset() {
    sends_.clear();
    if (Receives* own = receives_.own()) own->clear();
    discard_completions();
    origin_.sends_polled = sends_.end();
    is_established_ = has_left_srq_ = false;
    if (tap_) tap_->forget_frames();
    uplink_->forget_peer();
    endpoint_ = transport::Endpoint::create(attributes_, sends_, *this);
}

void QueuePair::discard_completions() {
    if (send_cq_) send_cq_->discard(origin_);
    if (shape_.receive_cq != nullptr) shape_.receive_cq->discard(origin_);
}

}  // namespace softhca::device
