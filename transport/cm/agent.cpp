// The calls that an agent's user makes.

#include "transport/cm/agent.hpp"

namespace softhca::transport::cm {

CommunicationId Agent::connect(Req req, Time now) {
    Connection& connection = open({.local_address = req.path.local_gid,
                                   .remote_address = req.path.remote_gid,
                                   .local_qp = req.qp,
                                   .pkey = req.pkey,
                                   .ack_timeout = req.path.ack_timeout,
                                   .is_active = true});

    req.local_id = connection.local_id;
    req.ca_guid = settings_.ca_guid;
    req.remote_response_timeout = connection.response_timeout;
    req.local_response_timeout = connection.peer_timeout;
    req.max_retries = connection.max_retries;
    send_until_answered(connection, State::req_sent, req, now);
    return connection.local_id;
}

bool Agent::confirm(CommunicationId id) {
    Connection* connection = connections_.find(id, State::rep_received);
    if (connection == nullptr) return false;
    send(*connection, Rtu{id, connection->remote_id});
    enter(*connection, State::established);
    return true;
}

CommunicationId Agent::resolve(const IpAddress& source, const IpAddress& destination, SidrReq req,
                               Time now) {
    Connection& connection = open({.local_address = source,
                                   .remote_address = destination,
                                   .pkey = req.pkey,
                                   .is_active = true});
    req.request_id = connection.local_id;
    send_until_answered(connection, State::sidr_req_sent, req, now);
    return connection.local_id;
}

bool Agent::accept(CommunicationId id, Rep rep, Time now) {
    Connection* connection = connections_.find(id, State::req_received);
    if (connection == nullptr) return false;
    connection->local_qp = rep.qp;
    rep.local_id = id;
    rep.remote_id = connection->remote_id;
    rep.ca_guid = settings_.ca_guid;
    send_until_answered(*connection, State::rep_sent, rep, now);
    return true;
}

bool Agent::accept(CommunicationId id, SidrRep rep, Time now) {
    Connection* connection = connections_.find(id, State::sidr_req_received);
    if (connection == nullptr) return false;
    rep.request_id = connection->remote_id;
    rep.service_id = connection->service_id;
    send_final_answer(*connection, rep, now);
    return true;
}

bool Agent::reject(CommunicationId id, Bytes private_data, Time now, RejectReason reason) {
    Connection* connection = connections_.find(id);
    if (connection == nullptr) return false;
    switch (connection->state) {
    case State::req_received:
    case State::rep_sent:
    case State::rep_received: {
        Rej rej = rejection(*connection, reason);
        if (!put_private_data(rej.private_data, private_data)) return false;
        send_final_answer(*connection, rej, now);
        return true;
    }
    case State::sidr_req_received: {
        SidrRep rep{.status = SidrStatus::rejected};
        return put_private_data(rep.private_data, private_data) && accept(id, rep, now);
    }
    default: return false;
    }
}

// No state is kept, so requests for a closed port cost no memory. A repeated one is rejected again.
bool Agent::reject_no_listener(CommunicationId id) {
    if (const Connection* connection = connections_.find(id, State::req_received)) {
        send(*connection,
             Rej{.remote_id = connection->remote_id, .reason = RejectReason::invalid_service_id});
    } else if (const Connection* exchange = connections_.find(id, State::sidr_req_received)) {
        send(*exchange, SidrRep{.request_id = exchange->remote_id,
                                .status = SidrStatus::unsupported,
                                .service_id = exchange->service_id});
    }
    return drop_request(id);
}

bool Agent::drop_request(CommunicationId id) {
    if (state(id) != State::req_received && state(id) != State::sidr_req_received) return false;
    connections_.erase(*connections_.find(id));
    return true;
}

bool Agent::establish(CommunicationId id) {
    Connection* connection = connections_.find(id, State::rep_sent);
    if (connection == nullptr) return false;
    enter(*connection, State::established);
    report(*connection, EventKind::established);
    return true;
}

bool Agent::disconnect(CommunicationId id, Time now) {
    Connection* connection = connections_.find(id);
    if (connection == nullptr) return false;
    switch (connection->state) {
    case State::established:
        connections_.release_remote_qp(*connection);
        send_until_answered(*connection, State::dreq_sent,
                            Dreq{id, connection->remote_id, connection->remote_qp}, now);
        return true;
    case State::dreq_received:
        send(*connection, Drep{id, connection->remote_id});
        finish(*connection, now);
        return true;
    default: return false;
    }
}

void Agent::destroy(CommunicationId id, Time now) {
    Connection* connection = connections_.find(id);
    if (connection == nullptr) return;
    connection->is_destroyed = true;
    switch (connection->state) {
    case State::req_sent:
        send(*connection, rejection(*connection, RejectReason::timeout));
        return connections_.erase(*connection);
    case State::sidr_req_sent: return connections_.erase(*connection);
    case State::req_received:
    case State::rep_sent:
    case State::rep_received:
    case State::sidr_req_received: reject(id, {}, now); return;
    case State::established:
    case State::dreq_received: disconnect(id, now); return;
    case State::dreq_sent:
    case State::time_wait:
    case State::idle: return;
    }
}

std::optional<Record> Agent::record(CommunicationId id) const {
    if (state(id) != State::established) return std::nullopt;
    return static_cast<const Record&>(*connections_.find(id));
}

bool Agent::adopt(const Record& record) {
    if (record.local_id == 0 || knows(record.local_id) ||
        connections_.find(remote_qp_of(record)) != nullptr ||
        (!record.is_active && passive_id(record.remote_address, record.remote_id) != 0)) {
        return false;
    }
    Connection& connection = connections_.add(record);
    connections_.hold_remote_qp(connection);
    enter(connection, State::established);
    return true;
}

std::optional<Event> Agent::take_event() {
    while (!events_.empty()) {
        const Event event = events_.front();
        events_.pop_front();
        Connection* connection = connections_.find(event.id);
        if (connection == nullptr) continue;
        const bool is_wanted = !connection->is_destroyed;
        --connection->unread_events;
        erase_if_done(*connection);
        if (is_wanted) return event;
    }
    return std::nullopt;
}

std::optional<Datagram> Agent::take_datagram() {
    if (datagrams_.empty()) return std::nullopt;
    const Datagram datagram = datagrams_.front();
    datagrams_.pop_front();
    return datagram;
}

State Agent::state(CommunicationId id) const {
    const Connection* connection = connections_.find(id);
    return connection != nullptr ? connection->state : State::idle;
}

}  // namespace softhca::transport::cm
