// How an agent keeps its connections, their deadlines and what they put out.

#include <algorithm>

#include "transport/cm/agent.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport::cm {

Connection& Agent::open(const IpAddress& local_address, const IpAddress& remote_address) {
    while (next_id_ == 0 || connections_.contains(next_id_)) ++next_id_;
    Connection& connection = connections_[next_id_];
    connection.local_id = next_id_++;
    connection.local_address = local_address;
    connection.remote_address = remote_address;
    connection.response_timeout = settings_.response_timeout;
    connection.peer_timeout = settings_.response_timeout;
    connection.max_retries = settings_.max_retries;
    return connection;
}

Connection& Agent::open_active(const IpAddress& local_address, const IpAddress& remote_address) {
    Connection& connection = open(local_address, remote_address);
    connection.is_active = true;
    connection.transaction_id = connection.local_id;
    return connection;
}

Connection& Agent::open_passive(const Origin& origin, CommunicationId remote_id) {
    Connection& connection = open(origin.local_address, origin.remote_address);
    connection.remote_id = remote_id;
    connection.transaction_id = origin.transaction_id;
    connection.pkey = origin.pkey;
    by_remote_id_.emplace(std::pair(origin.remote_address, remote_id), connection.local_id);
    return connection;
}

void Agent::hold_remote_qp(Connection& connection) {
    by_remote_qp_.emplace(
        RemoteQp(connection.remote_address, connection.remote_guid, connection.remote_qp),
        connection.local_id);
    connection.holds_remote_qp = true;
}

void Agent::release_remote_qp(Connection& connection) {
    if (!std::exchange(connection.holds_remote_qp, false)) return;
    by_remote_qp_.erase({connection.remote_address, connection.remote_guid, connection.remote_qp});
}

Connection* Agent::find(CommunicationId id) {
    const auto found = connections_.find(id);
    return found == connections_.end() ? nullptr : &found->second;
}

Connection* Agent::find(CommunicationId id, State state) {
    Connection* connection = find(id);
    return connection != nullptr && connection->state == state ? connection : nullptr;
}

Connection* Agent::find(const Origin& origin, CommunicationId id, CommunicationId remote_id) {
    Connection* connection = find(id);
    if (connection == nullptr || connection->remote_address != origin.remote_address) {
        return nullptr;
    }
    // Only the REP tells the active end its peer's ID.
    const bool matches = connection->remote_id == remote_id || connection->state == State::req_sent;
    return matches ? connection : nullptr;
}

Connection* Agent::find_by_remote_id(const Origin& origin, CommunicationId remote_id) {
    const auto found = by_remote_id_.find({origin.remote_address, remote_id});
    return found == by_remote_id_.end() ? nullptr : find(found->second);
}

void Agent::enter(Connection& connection, State state, Time deadline) {
    connection.state = state;
    connection.retries_left = 0;
    set_deadline(connection, deadline);
}

void Agent::set_deadline(Connection& connection, Time deadline) {
    deadlines_.erase({connection.deadline, connection.local_id});
    connection.deadline = deadline;
    if (deadline != never) deadlines_.emplace(deadline, connection.local_id);
}

/// Even without a time-wait it lingers, so that a late copy of a message is known for one.
void Agent::finish(Connection& connection, Time now) {
    using enum State;
    const State state = connection.state;
    const bool qp_was_live =
        state == rep_sent || state == established || state == dreq_sent || state == dreq_received;
    release_remote_qp(connection);
    enter(connection, qp_was_live ? time_wait : idle, now + timeout_length(connection.ack_timeout));
}

void Agent::forget(Connection& connection) {
    release_remote_qp(connection);
    set_deadline(connection, never);
    if (!connection.is_active) {
        by_remote_id_.erase({connection.remote_address, connection.remote_id});
    }
    const CommunicationId id = connection.local_id;
    connections_.erase(id);
}

// It outlasts its queued events, so that destroy() can still withdraw them.
void Agent::forget_if_done(Connection& connection) {
    if (connection.state == State::idle && connection.deadline == never &&
        connection.unread_events == 0) {
        forget(connection);
    }
}

void Agent::answer(const Origin& origin, const Message& message) {
    datagrams_.push_back({.header = {origin.local_address, origin.remote_address},
                          .pkey = origin.pkey,
                          .mad = Mad{origin.transaction_id, message}.bytes()});
}

void Agent::send(const Connection& connection, const Message& message) {
    answer({connection.local_address, connection.remote_address, connection.transaction_id,
            connection.pkey},
           message);
}

void Agent::send_until_answered(Connection& connection, State state, const Message& message,
                                Time now) {
    send(connection, message);
    connection.last_sent = message;
    connection.patience = timeout_length(connection.response_timeout);
    enter(connection, state, now + connection.patience);
    connection.retries_left = connection.max_retries;
}

/// Nothing acknowledges a REJ or a SIDR_REP, so it is kept for as long as the peer may retry.
void Agent::send_last_word(Connection& connection, const Message& message, Time now) {
    send(connection, message);
    connection.last_sent = message;
    const std::uint8_t granted = connection.has_sent_mra ? settings_.service_timeout : 0;
    // Linux adds the path's round trip to each wait.
    const Duration between_retries = timeout_length(std::max(connection.peer_timeout, granted)) +
                                     timeout_length(connection.ack_timeout);
    connection.answers_until = now + (connection.max_retries + 1) * between_retries;
    finish(connection, now);
}

Rej Agent::rejection(const Connection& connection, RejectReason reason) const {
    Rej rej{connection.local_id, connection.remote_id, Subject::other, reason};
    if (connection.state == State::req_received) rej.subject = Subject::req;
    if (connection.state == State::rep_received) rej.subject = Subject::rep;
    if (reason == RejectReason::timeout) {
        // By this the peer finds its end, whose ID we may never have learnt.
        layout::store(rej.info.data(), settings_.ca_guid);
        rej.info_length = sizeof settings_.ca_guid;
    }
    return rej;
}

void Agent::report(Connection& connection, EventKind kind, const std::optional<Message>& message) {
    if (connection.is_destroyed) return;
    ++connection.unread_events;
    events_.push_back(
        {kind, connection.local_id, connection.local_address, connection.remote_address, message});
}

}  // namespace softhca::transport::cm
