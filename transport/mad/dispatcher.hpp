#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>

#include "transport/mad/rmpp.hpp"
#include "transport/time.hpp"

namespace softhca::transport::mad {

/// One MAD, with the local agent and the remote address.
struct AddressedMad {
    AgentId agent = 0;  ///< 0 for a response that the port generates
    Address address;
    MadBytes mad{};
};

enum class Reception {
    taken,
    malformed,
    stray,  ///< well-formed, but no agent or transaction matches it
};

/// The reason why a call has failed.
struct Error {
    int code = 0;  ///< an errno
    std::string_view reason;
};

/// A port's agents and their transactions, as drivers/infiniband/core/mad.c keeps them in Linux. It
/// takes MADs and the time, and returns MADs, messages and a deadline.
///
/// An agent's ID is any number but 0, and becomes the high half of its transaction IDs.
class Dispatcher {
public:
    /// A built-in agent gets requests first, and its methods may overlap with those of a program's
    /// agent.
    std::optional<Error> add(AgentId agent, const Registration& registration,
                             bool is_builtin = false);
    void remove(AgentId agent);

    std::optional<Error> send(Message message, Time now);
    Reception receive(const Address& from, const MadBytes& mad, Time now);
    /// The agent that would receive the MAD, or 0. As in Linux's find_mad_agent, a response goes by
    /// the high half of its transaction ID, and a request by its class, version, method and OUI.
    AgentId addressee(const MadBytes& mad) const;

    void tick(Time now);
    Time next_tick() const;

    std::optional<AddressedMad> take_mad();
    std::optional<Message> take_message();

private:
    struct Agent {
        Registration registration;
        bool is_builtin = false;
    };

    /// The requester chooses the transaction ID, so the key of a peer's request includes the peer's
    /// address.
    using Key = std::tuple<std::uint64_t, Class, bool, std::uint16_t, IpAddress>;
    static Key own_transaction(const Header& header);
    static Key transaction_of(const Address& peer, const Header& header);

    /// A message that awaits its response, or ACKs.
    struct Outgoing {
        Message message;
        std::optional<rmpp::Sender> segments;
        bool awaits_response = false;
        std::uint32_t retries = 0;  ///< since the last sign of progress
        Time deadline;

        /// Whether RMPP's ACK time-out applies, and not the agent's response time-out.
        bool is_in_transfer() const {
            return segments && !segments->is_done() &&
                   (!awaits_response || segments->acknowledged() != 0);
        }
    };
    using OutgoingTable = std::map<Key, Outgoing>;

    struct Incoming {
        AddressedMad first;  ///< with the sender's address
        Time start;
        Time deadline;
        rmpp::Receiver segments;
    };

    void transmit(Outgoing& outgoing, Time now);
    void retry(OutgoingTable::iterator sending, Time now);
    void give_up(OutgoingTable::iterator sending, int status);
    Reception answer_unmatched(const Address& from, const MadBytes& mad);
    Reception deliver(AgentId agent, const Address& from, std::vector<std::uint8_t> bytes);

    // dispatcher_rmpp.cpp
    Reception take_rmpp(const AddressedMad& addressed, Time now);
    Reception take_data(const AddressedMad& addressed, const Key& key, Time now);
    Reception take_ack(const AddressedMad& addressed, OutgoingTable::iterator sending, Time now);
    void reply(const AddressedMad& addressed, const rmpp::Fields& fields);
    bool is_short_of_room() const;
    void expire_incoming(Time now);

    std::map<AgentId, Agent> agents_;
    OutgoingTable outgoing_;
    std::map<Key, Incoming> incoming_;
    std::deque<AddressedMad> output_;
    std::deque<Message> messages_;
};

}  // namespace softhca::transport::mad
