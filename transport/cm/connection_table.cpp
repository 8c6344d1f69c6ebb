#include "transport/cm/connection_table.hpp"

namespace softhca::transport::cm {

Connection& ConnectionTable::add(Record record) {
    if (record.local_id == 0) {
        while (next_id_ == 0 || connections_.contains(next_id_)) ++next_id_;
        record.local_id = next_id_++;
    }
    if (!record.is_active)
        by_remote_id_[{record.remote_address, record.remote_id}] = record.local_id;
    return connections_[record.local_id] = {record};
}

void ConnectionTable::erase(Connection& connection) {
    release_remote_qp(connection);
    set_deadline(connection, never);
    if (!connection.is_active)
        by_remote_id_.erase({connection.remote_address, connection.remote_id});
    connections_.erase(connections_.find(connection.local_id));
}

const Connection* ConnectionTable::find(CommunicationId id) const {
    const auto found = connections_.find(id);
    return found == connections_.end() ? nullptr : &found->second;
}

Connection* ConnectionTable::find(CommunicationId id, State state) {
    Connection* connection = find(id);
    return connection != nullptr && connection->state == state ? connection : nullptr;
}

Connection* ConnectionTable::find(const RemoteQp& qp) {
    const auto found = by_remote_qp_.find(qp);
    return found == by_remote_qp_.end() ? nullptr : find(found->second);
}

CommunicationId ConnectionTable::passive_id(const IpAddress& peer,
                                            CommunicationId remote_id) const {
    const auto found = by_remote_id_.find({peer, remote_id});
    return found == by_remote_id_.end() ? 0 : found->second;
}

void ConnectionTable::hold_remote_qp(Connection& connection) {
    by_remote_qp_.emplace(remote_qp_of(connection), connection.local_id);
    connection.holds_remote_qp = true;
}

void ConnectionTable::release_remote_qp(Connection& connection) {
    if (std::exchange(connection.holds_remote_qp, false))
        by_remote_qp_.erase(remote_qp_of(connection));
}

void ConnectionTable::set_deadline(Connection& connection, Time deadline) {
    deadlines_.erase({connection.deadline, connection.local_id});
    connection.deadline = deadline;
    if (deadline != never) deadlines_.emplace(deadline, connection.local_id);
}

}  // namespace softhca::transport::cm
