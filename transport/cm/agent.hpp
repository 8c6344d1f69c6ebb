#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>

#include "transport/cm/connection_table.hpp"
#include "transport/time.hpp"

namespace softhca::transport::cm {

/// Time-outs are exponents, as in the messages. The defaults are those of Linux.
struct Settings {
    std::uint64_t ca_guid = 0;
    /// IDs count up from here. A restarted agent must start far from where it was.
    CommunicationId first_id = 1;
    std::uint8_t response_timeout = 20;  ///< 4.3 s, for exchanges that this agent begins
    std::uint8_t max_retries = 15;       ///< 15 at most
    std::uint8_t service_timeout = 24;   ///< 69 s, which an MRA asks for
};

enum class EventKind : std::uint8_t {
    request,         ///< a Req, under a new ID: accept, reject or drop it
    reply,           ///< a Rep: confirm or reject it
    established,     ///< at the passive end only, since the active end calls confirm()
    rejected,        ///< a Rej. It may come in any state until `disconnected`.
    timed_out,       ///< a REQ, REP or SIDR_REQ was never answered
    disconnected,    ///< once; if the peer began, answer with disconnect() or destroy()
    time_wait_exit,  ///< the last event, if a REP or RTU was sent: the QP can be reused
    sidr_request,    ///< a SidrReq, under a new ID: accept, reject or drop it
    sidr_reply,      ///< a SidrRep, of any status
};

struct Event {
    EventKind kind = EventKind::request;
    CommunicationId id = 0;
    IpAddress local_address;
    IpAddress remote_address;
    /// What caused it. Empty after a time-out (also that of a DREQ), and after establish().
    std::optional<Message> message;
};

/// The connection manager of one adapter, as drivers/infiniband/core/cm.c is in Linux. It does no
/// I/O and has no callbacks. After any call, take its events and datagrams, and read next_tick().
/// It can connect to itself. It identifies ports by GID, so on InfiniBand the caller fills in the
/// LRH.
///
/// The agent fills in the IDs, the GUID, the response time-outs and max_retries of the messages
/// that it is given. A call returns false, and changes nothing, if the connection is in the wrong
/// state. A closed connection is removed, whether or not destroy() is called.
class Agent {
public:
    explicit Agent(const Settings& settings)
        : settings_(settings), connections_(settings.first_id) {}

    /// Sends the REQ from the local GID of its path to the remote one.
    CommunicationId connect(Req req, Time now);
    /// Answers a `reply` with the RTU, which establishes the connection.
    bool confirm(CommunicationId id);
    /// Sends a SIDR_REQ.
    CommunicationId resolve(const IpAddress& source, const IpAddress& destination, SidrReq req,
                            Time now);

    bool accept(CommunicationId id, Rep rep, Time now);
    /// Also fills in the service ID.
    bool accept(CommunicationId id, SidrRep rep, Time now);
    /// Rejects a request of either kind, a reply, or a connection that still awaits its RTU.
    /// Also false if the private data does not fit.
    bool reject(CommunicationId id, Bytes private_data, Time now,
                RejectReason reason = RejectReason::consumer);
    /// Rejects a request of either kind because nobody listens. For a REQ the reason is "invalid
    /// service ID", as in Linux's cm_match_req.
    bool reject_no_listener(CommunicationId id);
    /// Drops a request without an answer, so that the peer's retry brings it back under a new ID.
    /// Linux's cm_destroy_id does the same when memory is short.
    bool drop_request(CommunicationId id);
    /// Establishes a connection on which data has arrived before the RTU. Yields `established`.
    bool establish(CommunicationId id);

    /// Sends the DREQ; or the DREP, if the peer began.
    bool disconnect(CommunicationId id, Time now);
    /// Closes the connection with the message that its state needs, as Linux's cm_destroy_id does.
    /// No more events come for it, not even queued ones.
    void destroy(CommunicationId id, Time now);

    /// Empty unless the connection is established.
    std::optional<Record> record(CommunicationId id) const;
    /// Takes over a connection of an earlier agent, under the same ID. False if one of its IDs, or
    /// its remote QP, is in use here.
    bool adopt(const Record& record);

    /// Ignores whatever is malformed or unknown.
    void receive(const Datagram& datagram, Time now);
    void tick(Time now);
    Time next_tick() const { return connections_.next_deadline(); }

    std::optional<Event> take_event();
    std::optional<Datagram> take_datagram();

    State state(CommunicationId id) const;
    /// Whether the agent still has that end, and so may send messages for it.
    bool knows(CommunicationId id) const { return connections_.find(id) != nullptr; }
    /// The ID of the end that a peer's request has created here, or 0.
    CommunicationId passive_id(const IpAddress& peer, CommunicationId remote_id) const {
        return connections_.passive_id(peer, remote_id);
    }
    /// The number of connections, including those in time-wait.
    std::size_t size() const { return connections_.size(); }

private:
    /// Where a message came from, and so where its answer goes.
    struct Origin {
        IpAddress local_address;
        IpAddress remote_address;
        std::uint64_t transaction_id;
        std::uint16_t pkey;
    };

    // agent_input.cpp

    void handle(const Origin& origin, const Req& req, Time now);
    void handle(const Origin& origin, const Mra& mra, Time now);
    void handle(const Origin& origin, const Rej& rej, Time now);
    void handle(const Origin& origin, const Rep& rep, Time now);
    void handle(const Origin& origin, const Rtu& rtu, Time now);
    void handle(const Origin& origin, const Dreq& dreq, Time now);
    void handle(const Origin& origin, const Drep& drep, Time now);
    void handle(const Origin& origin, const SidrReq& req, Time now);
    void handle(const Origin& origin, const SidrRep& rep, Time now);
    bool end_stale_connection(const RemoteQp& qp, Time now);
    void expire(Connection& connection, Time now);
    Connection& open_passive(const Origin& origin, CommunicationId remote_id);
    /// The connection that a message with these IDs is for, or null.
    Connection* match(const Origin& origin, CommunicationId id, CommunicationId remote_id);

    // agent_output.cpp
    Connection& open(Record record);
    void enter(Connection& connection, State state, Time deadline = never);
    void finish(Connection& connection, Time now);
    void erase_if_done(Connection& connection);
    void send_mra(Connection& connection, Subject subject);
    void answer(const Origin& origin, const Message& message);
    void send(const Connection& connection, const Message& message);
    void send_until_answered(Connection& connection, State state, const Message& message, Time now);
    void send_final_answer(Connection& connection, const Message& message, Time now);
    Rej rejection(const Connection& connection, RejectReason reason) const;
    void report(Connection& connection, EventKind kind, const std::optional<Message>& message = {});

    Settings settings_;
    ConnectionTable connections_;
    std::deque<Event> events_;
    std::deque<Datagram> datagrams_;
};

}  // namespace softhca::transport::cm
