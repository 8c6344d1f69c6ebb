#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "device/context/process_state.hpp"
#include "fabric/ipc/daemon_connection.hpp"
#include "fabric/ipc/directory.hpp"
#include "fabric/ipc/mad_protocol.hpp"

namespace softhca::device::mad {

/// A process's side of an open port, which outlives forks and daemons. Somebody else owns the
/// reading end of the port's pipe, and lends it as `reader`. For one thread at a time.
class Session {
public:
    /// Throws EAGAIN if another holds the role of subnet manager.
    Session(Attachment& attachment, const View::Device& device, Role role, int reader);

    AgentId add_agent(int reader, const Registration& registration);
    void remove_agent(int reader, AgentId agent);
    void send(int reader, const transport::mad::Message& message);

    struct Arrival {
        transport::mad::Message message;
        std::size_t size = 0;  ///< if above the room, this is only its first MAD, and it stays
    };
    /// For when reading the pipe has given a byte, or its end.
    std::optional<Arrival> fetch(int reader, std::size_t room);

    /// Makes sure that a living daemon knows the port. Throws ENODEV once the fabric is gone.
    void reach_daemon(int reader);
    /// How often a new daemon has had to be told of the port.
    unsigned revivals() const { return revivals_; }

private:
    using Transaction = std::tuple<AgentId, transport::mad::Class, std::uint32_t>;

    static Transaction transaction_of(const transport::mad::Message& message);
    template <typename Request>
    typename Request::Reply call(int reader, const Request& request, int attachment = -1);
    /// False if the role is taken.
    bool open(int reader);
    void restore(DaemonConnection& daemon);

    Attachment& attachment_;
    const View::Device& device_;
    Role role_;
    FabricFolder folder_;
    std::optional<Directory> directory_;
    std::optional<DaemonConnection> daemon_;
    unsigned fork_generation_ = 0;  ///< of the process that made the connection
    unsigned revivals_ = 0;
    os::Descriptor last_writer_;  ///< while no daemon can be had, so that poll does not spin

    // What the next daemon must be told.
    std::map<AgentId, Registration> agents_;
    std::map<Transaction, transport::mad::Message> unanswered_;
};

/// The reading end of a pipe that has no writer yet.
os::Descriptor make_port_pipe(bool is_blocking);

}  // namespace softhca::device::mad
