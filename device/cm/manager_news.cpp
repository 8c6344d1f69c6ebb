// What the daemon's messages do to the ids.

#include "device/cm/manager.hpp"
#include "device/cm/qp_attributes.hpp"

namespace softhca::device::cm {

void Manager::handle(const Grant& grant) {
    Identifier* id = find_id(grant.id);
    if (id == nullptr || !id->claim) return;
    const bool resolves = id->claim->resolves != 0;
    id->claim.reset();
    id->refusal = grant.refusal;
    granted_->notify_all();
    if (grant.refusal != 0) return;
    if (grant.unreachable != 0) {
        return post(*id, {.type = EventType::address_error, .status = -grant.unreachable});
    }

    id->binding = grant.binding;
    id->port_holder = process_;
    id->state = grant.binding.is_listening != 0 ? State::listening : State::bound;
    id->route = grant.route;
    if (resolves) {
        id->state = State::address_resolved;
        post(*id, {.type = EventType::address_resolved});
    }
    if (is_removed(id->binding.guid)) take_device_from(*id);  // since the daemon answered
}

void Manager::handle(const Request& request) {
    using transport::cm::RejectReason;
    Identifier* listener = is_removed(request.binding.guid) ? nullptr : find_id(request.listener);
    if (listener == nullptr || listener->unread_requests >= listener->backlog) {
        const auto reason =
            listener ? RejectReason::no_resources : RejectReason::invalid_service_id;
        tell_daemon(Step{.id = request.id, .action = Step::Action::reject, .reason = reason});
        return tell_daemon(Step{.id = request.id, .action = Step::Action::release});
    }

    Identifier& id = add_id(*listener->channel, request.id);
    id.state = State::requested;
    id.is_known_to_daemon = true;
    id.qp_kind =
        request.offer.qp_kind == QpKind::xrc_send ? QpKind::xrc_receive : request.offer.qp_kind;
    id.binding = request.binding;
    id.route = request.route;
    id.traffic_class = listener->traffic_class;
    id.ack_timeout = listener->ack_timeout;
    id.peer = within_limits(id, request.offer);
    id.retry_count = request.offer.retry_count;

    ++listener->unread_requests;
    id.channel->push({.type = EventType::connect_request,
                      .id = id.handle,
                      .owner = listener->handle,
                      .uid = listener->uid,
                      .is_datagram = id.is_datagram(),
                      .offer = *id.peer});
}

void Manager::handle(const Notice& notice) {
    Identifier* id = find_id(notice.id);
    if (id == nullptr || id->state == State::closed) return;
    switch (notice.type) {
    case EventType::established: return establish(*id, notice);
    case EventType::disconnected: return end_connection(*id);
    case EventType::time_wait_exit: return end_time_wait(*id);
    case EventType::device_removal: return lose(*id);
    case EventType::connect_response:
        id->state = State::replied;
        id->peer = within_limits(*id, notice.offer);
        return post(*id, {.type = notice.type, .status = notice.status, .offer = *id->peer});
    default:
        // A program that has seen ESTABLISHED expects its connection to end as any other does.
        if (id->state == State::established) {
            end_connection(*id);
            return end_time_wait(*id);
        }
        id->state = State::closed;
    }
    post(*id, {.type = notice.type, .status = notice.status, .offer = notice.offer});
}

void Manager::establish(Identifier& id, const Notice& notice) {
    if (id.is_datagram()) {
        id.state = State::closed;
        return post(id, {.type = EventType::established,
                         .offer = notice.offer,
                         .address = address_of_peer(id, adapter_of(id))});
    }
    id.keepsake = notice.keepsake;
    // The library makes the active end's event by itself.
    if (id.state != State::accepted) return;
    id.state = State::established;
    post(id, {.type = EventType::established});
    if (id.has_disconnected) tell_daemon(Step{.id = id.serial, .action = Step::Action::disconnect});
}

void Manager::end_connection(Identifier& id) {
    id.state = State::time_wait;
    post(id, {.type = EventType::disconnected});
}

void Manager::end_time_wait(Identifier& id) {
    id.state = State::closed;
    post(id, {.type = EventType::time_wait_exit});
}

void Manager::lose(Identifier& id) {
    if (!std::exchange(id.is_known_to_daemon, false)) return;
    if (id.claim) handle(Grant{.id = id.serial, .refusal = ENODEV});
    id.port_holder = 0;
    if (id.state == State::idle) return;
    if (id.state == State::established) end_connection(id);
    id.state = State::closed;
    post(id, {.type = EventType::device_removal});
}

}  // namespace softhca::device::cm
