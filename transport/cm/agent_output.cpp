// How an agent changes a connection's state, and queues messages and events.

#include <algorithm>

#include "transport/cm/agent.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport::cm {

Connection& Agent::open(Record record) {
    record.response_timeout = record.peer_timeout = settings_.response_timeout;
    record.max_retries = settings_.max_retries;
    Connection& connection = connections_.add(record);
    if (record.is_active) connection.transaction_id = connection.local_id;
    return connection;
}

void Agent::enter(Connection& connection, State state, Time deadline) {
    connection.state = state;
    connection.retries_left = 0;
    connections_.set_deadline(connection, deadline);
}

/// Closes the connection. Time-wait lasts for the path's ACK time-out, as in Linux's
/// cm_enter_timewait. A connection whose QP was never live stays as long, so that late duplicates
/// are recognised.
void Agent::finish(Connection& connection, Time now) {
    using enum State;
    const State state = connection.state;
    const bool qp_was_live =
        state == rep_sent || state == established || state == dreq_sent || state == dreq_received;
    connections_.release_remote_qp(connection);
    enter(connection, qp_was_live ? time_wait : idle, now + timeout_length(connection.ack_timeout));
}

// A connection stays until its events have been taken, so that destroy() can still withdraw them.
void Agent::erase_if_done(Connection& connection) {
    if (connection.state == State::idle && connection.deadline == never &&
        connection.unread_events == 0) {
        connections_.erase(connection);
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

void Agent::send_mra(Connection& connection, Subject subject) {
    connection.has_sent_mra = true;
    send(connection,
         Mra{connection.local_id, connection.remote_id, subject, settings_.service_timeout});
}

void Agent::send_until_answered(Connection& connection, State state, const Message& message,
                                Time now) {
    send(connection, message);
    connection.last_sent = message;
    connection.retry_interval = timeout_length(connection.response_timeout);
    enter(connection, state, now + connection.retry_interval);
    connection.retries_left = connection.max_retries;
}

/// Nothing acknowledges a REJ or a SIDR_REP, so it is kept for as long as the peer may retry.
void Agent::send_final_answer(Connection& connection, const Message& message, Time now) {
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
        // This REJ carries our GUID, as in Linux's cm_destroy_id, since we may not know the peer's
        // ID.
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
