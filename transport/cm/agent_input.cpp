// How an agent handles received messages and time-outs.

#include "transport/cm/agent.hpp"

namespace softhca::transport::cm {
namespace {

std::optional<RejectReason> reason_to_reject(const Req& req) {
    if (req.transport == TransportType::rd) return RejectReason::invalid_transport_type;
    if (req.mtu < 1 || req.mtu > 5) return RejectReason::invalid_mtu;
    return std::nullopt;
}

bool has_rejected(const Connection& connection) {
    return std::holds_alternative<Rej>(connection.last_sent);
}

}  // namespace

void Agent::receive(const Datagram& datagram, Time now) {
    const auto mad = Mad::parse(datagram.mad);
    if (!mad) return;
    const Origin origin{datagram.header.destination, datagram.header.source, mad->transaction_id,
                        datagram.pkey};
    std::visit([&](const auto& message) { handle(origin, message, now); }, mad->message);
}

Connection& Agent::open_passive(const Origin& origin, CommunicationId remote_id) {
    return open({.remote_id = remote_id,
                 .local_address = origin.local_address,
                 .remote_address = origin.remote_address,
                 .transaction_id = origin.transaction_id,
                 .pkey = origin.pkey});
}

Connection* Agent::match(const Origin& origin, CommunicationId id, CommunicationId remote_id) {
    Connection* connection = connections_.find(id);
    if (connection == nullptr || connection->remote_address != origin.remote_address)
        return nullptr;
    // The active end learns its peer's ID only from the REP.
    const bool matches = connection->remote_id == remote_id || connection->state == State::req_sent;
    return matches ? connection : nullptr;
}

// The checks are in the order of Linux's cm_match_req: a duplicate REQ, a stale connection, and
// then the listener, which is for the agent's user to find.
void Agent::handle(const Origin& origin, const Req& req, Time now) {
    if (Connection* known = connections_.find(passive_id(origin.remote_address, req.local_id))) {
        if (known->state == State::req_received) {
            send_mra(*known, Subject::req);
        } else if (known->state == State::rep_sent || has_rejected(*known)) {
            send(*known, known->last_sent);
        }
        return;
    }
    auto reason = reason_to_reject(req);
    if (!reason && end_stale_connection({origin.remote_address, req.ca_guid, req.qp}, now)) {
        reason = RejectReason::stale_connection;
    }
    if (reason) return answer(origin, Rej{.remote_id = req.local_id, .reason = *reason});

    Connection& connection = open_passive(origin, req.local_id);
    connection.remote_guid = req.ca_guid;
    connection.remote_qp = req.qp;
    connection.response_timeout = req.local_response_timeout;
    connection.peer_timeout = req.remote_response_timeout;
    connection.ack_timeout = req.path.ack_timeout;
    connection.max_retries = req.max_retries;
    connections_.hold_remote_qp(connection);
    enter(connection, State::req_received);
    report(connection, EventKind::request, req);
}

void Agent::handle(const Origin& origin, const Mra& mra, Time now) {
    Connection* connection = match(origin, mra.remote_id, mra.local_id);
    if (connection == nullptr) return;
    const bool is_awaited = (connection->state == State::req_sent && mra.subject == Subject::req) ||
                            (connection->state == State::rep_sent && mra.subject == Subject::rep);
    const Duration wait = timeout_length(mra.service_timeout);
    if (!is_awaited || wait <= connection->retry_interval) return;
    connection->retry_interval = wait;
    connections_.set_deadline(*connection, now + wait);
}

void Agent::handle(const Origin& origin, const Rej& rej, Time now) {
    // A requester that gives up before the REP does not know our ID.
    Connection* connection =
        rej.remote_id == 0 ? connections_.find(passive_id(origin.remote_address, rej.local_id))
                           : match(origin, rej.remote_id, rej.local_id);
    if (connection == nullptr) return;
    switch (connection->state) {
    case State::established:
    case State::dreq_sent:
        // This answers a stray copy of our REP, and says nothing about the connection.
        if (rej.reason == RejectReason::invalid_communication_id) return;
        [[fallthrough]];
    case State::req_sent:
    case State::req_received:
    case State::rep_sent:
    case State::rep_received:
        report(*connection, EventKind::rejected, rej);
        return finish(*connection, now);
    default: return;
    }
}

void Agent::handle(const Origin& origin, const Rep& rep, Time now) {
    Connection* connection = match(origin, rep.remote_id, rep.local_id);
    if (connection == nullptr || !connection->is_active) {
        return answer(origin, Rej{rep.remote_id, rep.local_id, Subject::rep,
                                  RejectReason::invalid_communication_id});
    }
    switch (connection->state) {
    case State::req_sent: break;
    case State::rep_received: return send_mra(*connection, Subject::rep);
    case State::established: return send(*connection, Rtu{rep.remote_id, rep.local_id});
    default:
        if (has_rejected(*connection)) send(*connection, connection->last_sent);
        return;
    }

    connection->remote_id = rep.local_id;
    connection->remote_guid = rep.ca_guid;
    connection->remote_qp = rep.qp;
    enter(*connection, State::rep_received);
    if (end_stale_connection({origin.remote_address, rep.ca_guid, rep.qp}, now)) {
        const Rej rej = rejection(*connection, RejectReason::stale_connection);
        report(*connection, EventKind::rejected, rej);
        return send_final_answer(*connection, rej, now);
    }
    connections_.hold_remote_qp(*connection);
    report(*connection, EventKind::reply, rep);
}

void Agent::handle(const Origin& origin, const Rtu& rtu, Time /*now*/) {
    Connection* connection = match(origin, rtu.remote_id, rtu.local_id);
    if (connection == nullptr) return;
    if (connection->state == State::rep_sent) {
        enter(*connection, State::established);
        report(*connection, EventKind::established, rtu);
    } else if (has_rejected(*connection)) {
        send(*connection, connection->last_sent);
    }
}

void Agent::handle(const Origin& origin, const Dreq& dreq, Time now) {
    const Drep drep{dreq.remote_id, dreq.local_id};
    Connection* connection = match(origin, dreq.remote_id, dreq.local_id);
    // A DREQ for an unknown connection gets a DREP, as in Linux's cm_dreq_handler.
    if (connection == nullptr || connection->local_qp != dreq.remote_qp) {
        return answer(origin, drep);
    }
    // Only an established end sends a DREQ, so this one stands in for a lost RTU.
    establish(connection->local_id);
    switch (connection->state) {
    case State::established:
        connection->transaction_id = origin.transaction_id;
        connections_.release_remote_qp(*connection);
        enter(*connection, State::dreq_received);
        return report(*connection, EventKind::disconnected, dreq);
    case State::dreq_sent:
        answer(origin, drep);
        report(*connection, EventKind::disconnected, dreq);
        return finish(*connection, now);
    case State::rep_received:
    case State::dreq_received: return;  // the agent's user has yet to answer
    default: return answer(origin, drep);
    }
}

void Agent::handle(const Origin& origin, const Drep& drep, Time now) {
    Connection* connection = match(origin, drep.remote_id, drep.local_id);
    if (connection == nullptr || connection->state != State::dreq_sent) return;
    report(*connection, EventKind::disconnected, drep);
    finish(*connection, now);
}

void Agent::handle(const Origin& origin, const SidrReq& req, Time /*now*/) {
    if (const Connection* known =
            connections_.find(passive_id(origin.remote_address, req.request_id))) {
        if (std::holds_alternative<SidrRep>(known->last_sent)) send(*known, known->last_sent);
        return;
    }
    Connection& exchange = open_passive(origin, req.request_id);
    exchange.service_id = req.service_id;
    enter(exchange, State::sidr_req_received);
    report(exchange, EventKind::sidr_request, req);
}

void Agent::handle(const Origin& origin, const SidrRep& rep, Time now) {
    Connection* exchange = match(origin, rep.request_id, 0);
    if (exchange == nullptr || exchange->state != State::sidr_req_sent) return;
    report(*exchange, EventKind::sidr_reply, rep);
    finish(*exchange, now);
}

/// A peer that offers a QP which is connected already has lost that connection. As in Linux's
/// cm_match_req, the old connection gets a DREQ, and the new one a REJ for a stale connection.
bool Agent::end_stale_connection(const RemoteQp& qp, Time now) {
    const Connection* stale = connections_.find(qp);
    if (stale == nullptr) return false;
    disconnect(stale->local_id, now);
    return true;
}

void Agent::tick(Time now) {
    while (Connection* due = connections_.first_due(now)) expire(*due, now);
}

void Agent::expire(Connection& connection, Time now) {
    if (connection.retries_left > 0) {
        --connection.retries_left;
        send(connection, connection.last_sent);
        return connections_.set_deadline(connection, now + connection.retry_interval);
    }
    switch (connection.state) {
    case State::req_sent:
        report(connection, EventKind::timed_out);
        send(connection, rejection(connection, RejectReason::timeout));
        return finish(connection, now);
    case State::rep_sent:
        report(connection, EventKind::timed_out);
        return send_final_answer(connection, rejection(connection, RejectReason::timeout), now);
    case State::sidr_req_sent:
        report(connection, EventKind::timed_out);
        return finish(connection, now);
    case State::dreq_sent:
        report(connection, EventKind::disconnected);
        return finish(connection, now);
    case State::time_wait: report(connection, EventKind::time_wait_exit); [[fallthrough]];
    default:
        enter(connection, State::idle,
              connection.answers_until > now ? connection.answers_until : never);
        return erase_if_done(connection);
    }
}

}  // namespace softhca::transport::cm
