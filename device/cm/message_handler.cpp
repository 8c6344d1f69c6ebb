// What the daemon's messages do to the ids. Posting an event can fail for lack of memory, so it
// comes before the change of state that would make a second attempt skip it.

#include "device/cm/manager.hpp"
#include "device/cm/qp_attributes.hpp"

namespace softhca::device::cm {

void Manager::handle(const Grant& grant) {
    Identifier* id = find_id(grant.id);
    if (id == nullptr || !id->claim) return;
    const bool resolves = id->claim->resolves != 0;
    if (grant.refusal == 0 && grant.unreachable != 0) {
        if (grant.unreachable == EHOSTUNREACH) explain_unresolved(*id->claim);
        post(*id, {.type = EventType::address_error, .status = -grant.unreachable});
    } else if (grant.refusal == 0 && resolves) {
        post(*id, {.type = EventType::address_resolved});
    }
    id->claim.reset();
    id->refusal = grant.refusal;
    granted_->notify_all();
    if (grant.refusal != 0 || grant.unreachable != 0) return;

    id->binding = grant.binding;
    id->port_holder = process_;
    id->state = grant.binding.is_listening != 0 ? State::listening : State::bound;
    id->route = grant.route;
    if (resolves) id->state = State::address_resolved;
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
    id.qp_kind =
        request.offer.qp_kind == QpKind::xrc_send ? QpKind::xrc_receive : request.offer.qp_kind;
    id.binding = request.binding;
    id.route = request.route;
    id.traffic_class = listener->traffic_class;
    id.ack_timeout = listener->ack_timeout;
    id.peer = within_limits(id, request.offer);
    id.retry_count = request.offer.retry_count;

    try {
        id.channel->push({.type = EventType::connect_request,
                          .id = id.handle,
                          .owner = listener->handle,
                          .uid = listener->uid,
                          .is_datagram = id.is_datagram(),
                          .offer = *id.peer});
    } catch (const std::bad_alloc&) {
        remove_id(id);
        throw;
    }
    id.is_known_to_daemon = true;
    ++listener->unread_requests;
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
        id->peer = within_limits(*id, notice.offer);
        post(*id, {.type = notice.type, .status = notice.status, .offer = *id->peer});
        id->state = State::replied;
        return;
    default:
        // A program that has seen ESTABLISHED expects its connection to end as any other does.
        if (id->state == State::established) {
            end_connection(*id);
            return end_time_wait(*id);
        }
    }
    explain(*id, notice);  // first, so that the reason is there for a program that the event wakes
    post(*id, {.type = notice.type, .status = notice.status, .offer = notice.offer});
    id->state = State::closed;
}

void Manager::establish(Identifier& id, const Notice& notice) {
    if (id.is_datagram()) {
        post(id, {.type = EventType::established,
                  .offer = notice.offer,
                  .address = address_of_peer(id, adapter_of(id))});
        id.state = State::closed;
        return;
    }
    id.keepsake = notice.keepsake;
    // The library makes the active end's event by itself.
    if (id.state != State::accepted) return;
    if (id.has_disconnected) tell_daemon(Step{.id = id.serial, .action = Step::Action::disconnect});
    post(id, {.type = EventType::established});
    id.state = State::established;
}

void Manager::end_connection(Identifier& id) {
    post(id, {.type = EventType::disconnected});
    id.state = State::time_wait;
}

void Manager::end_time_wait(Identifier& id) {
    post(id, {.type = EventType::time_wait_exit});
    id.state = State::closed;
}

void Manager::lose(Identifier& id) {
    if (!id.is_known_to_daemon) return;
    if (id.claim) handle(Grant{.id = id.serial, .refusal = ENODEV});
    if (id.state == State::established) end_connection(id);
    if (id.state != State::idle) {
        post(id, {.type = EventType::device_removal});
        id.state = State::closed;
    }
    id.port_holder = 0;
    id.is_known_to_daemon = false;
}

}  // namespace softhca::device::cm
