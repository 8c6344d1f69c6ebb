#include "device/cm/id_facts.hpp"

#include "os/text.hpp"

namespace softhca::device::cm {
namespace {

using WaitKind = fabric::Wait::Kind;

/// As the program sees it: librdmacm turns a connect response into ESTABLISHED if the id has a QP.
std::string_view name_of(EventType type) {
    switch (type) {
    case EventType::address_resolved: return "ADDR_RESOLVED";
    case EventType::address_error: return "ADDR_ERROR";
    case EventType::route_resolved: return "ROUTE_RESOLVED";
    case EventType::connect_request: return "CONNECT_REQUEST";
    case EventType::connect_response: return "ESTABLISHED or CONNECT_RESPONSE";
    case EventType::unreachable: return "UNREACHABLE";
    case EventType::rejected: return "REJECTED";
    case EventType::established: return "ESTABLISHED";
    case EventType::disconnected: return "DISCONNECTED";
    case EventType::device_removal: return "DEVICE_REMOVAL";
    case EventType::multicast_join: return "MULTICAST_JOIN";
    case EventType::address_change: return "ADDR_CHANGE";
    case EventType::time_wait_exit: return "TIMEWAIT_EXIT";
    case EventType::user: return "USER";
    case EventType::internal: break;
    }
    return "INTERNAL";
}

/// Returns whether the id is one that an event is due for.
bool add_facts_of_id(const CmId& id, Facts& facts) {
    const auto add = [&](WaitKind kind, const auto&... parts) {
        facts.add(kind, os::text("rdma_cm: ", parts...), id.serial);
        return true;
    };
    const auto peer = [&] {
        return os::text(id.route.destination.ip, " port ", id.route.destination.port);
    };
    switch (id.state) {
    case State::listening:
        return add(WaitKind::connection, "listening for a connection on port ",
                   id.binding.address.port);
    case State::connecting:
        return add(WaitKind::cm_event, "the request to connect to ", peer(), " has no answer");
    case State::requested:
        return add(WaitKind::cm_event, "a connection request is neither accepted nor rejected");
    case State::accepted:
        return add(WaitKind::cm_event,
                   "a connection is accepted, and the peer has not confirmed it");
    default: return false;
    }
}

}  // namespace

void add_facts(IdTable& ids, Facts& facts) {
    for (const auto& [pipe, channel] : ids.channels()) {
        if (channel->is_closed()) continue;
        const auto& events = channel->events();
        if (!events.empty()) {
            const CmId* id = ids.find(events.front().id);
            facts.add(WaitKind::cm_event_unread,
                      os::text("rdma_cm: ", os::counted(events.size(), "event"),
                               " unread, beginning with ", name_of(events.front().type)),
                      id != nullptr ? id->serial : 0);
        }

        bool is_event_due = false;
        std::uint64_t events_read = 0;
        for (const Handle handle : channel->ids()) {
            const CmId& id = *ids.find(handle);
            events_read += id.events_reported;
            if (events.empty() || id.state == State::listening)
                is_event_due |= add_facts_of_id(id, facts);
        }
        // A sleeper stays counted after a signal has woken it, but gives up its reference.
        if (!is_event_due && channel->has_sleepers() && channel.use_count() > 1) {
            facts.add(WaitKind::cm_event,
                      "rdma_cm: a thread waits for an event, and no connection is being made",
                      events_read);
        }
    }
    ids.destroys().for_each_blocked([&](std::uint64_t uid) {
        facts.add(WaitKind::cm_event_unacknowledged,
                  "rdma_destroy_id waits for an event that was read but not acknowledged; call "
                  "rdma_ack_cm_event first",
                  uid);
    });
}

}  // namespace softhca::device::cm
