#pragma once

#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "transport/cm/connection.hpp"

namespace softhca::transport::cm {

/// A peer's address, GUID and QP number. A message can claim any GUID, so the address is included.
using RemoteQp = std::tuple<IpAddress, std::uint64_t, std::uint32_t>;

inline RemoteQp remote_qp_of(const Record& record) {
    return {record.remote_address, record.remote_guid, record.remote_qp};
}

/// An agent's connections, indexed by local ID, remote ID, remote QP and deadline. Linux's cm.c has
/// the first three as local_id_table, remote_id_table and remote_qp_table.
class ConnectionTable {
public:
    explicit ConnectionTable(CommunicationId first_id) : next_id_(first_id) {}

    /// A record whose local ID is 0 gets a free one.
    Connection& add(Record record);
    void erase(Connection& connection);
    std::size_t size() const { return connections_.size(); }

    // These return null if there is no such connection.
    const Connection* find(CommunicationId id) const;
    Connection* find(CommunicationId id) {
        return const_cast<Connection*>(std::as_const(*this).find(id));
    }
    Connection* find(CommunicationId id, State state);
    Connection* find(const RemoteQp& qp);
    /// The local ID of the end that a peer's request has created, or 0.
    CommunicationId passive_id(const IpAddress& peer, CommunicationId remote_id) const;

    /// A connection holds its remote QP from the peer's REQ or REP until it starts to close.
    void hold_remote_qp(Connection& connection);
    void release_remote_qp(Connection& connection);

    void set_deadline(Connection& connection, Time deadline);
    Time next_deadline() const { return deadlines_.empty() ? never : deadlines_.begin()->first; }
    Connection* first_due(Time now) {
        return !deadlines_.empty() && next_deadline() <= now ? find(deadlines_.begin()->second)
                                                             : nullptr;
    }

private:
    CommunicationId next_id_;
    std::unordered_map<CommunicationId, Connection> connections_;
    std::map<std::pair<IpAddress, CommunicationId>, CommunicationId> by_remote_id_;
    std::map<RemoteQp, CommunicationId> by_remote_qp_;
    std::set<std::pair<Time, CommunicationId>> deadlines_;
};

}  // namespace softhca::transport::cm
