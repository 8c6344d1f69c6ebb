#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "device/context/process_state.hpp"
#include "fabric/ipc/daemon_client.hpp"
#include "fabric/ipc/mad_protocol.hpp"

namespace softhca::device::mad {

using transport::mad::AgentId;
using transport::mad::Registration;

/// A process's side of an open umad or issm file. It survives forks and the death of the daemon.
/// The caller owns the reading end of the file's pipe, and passes it as `reader`, since the program
/// may have moved it to another number. It is for one thread at a time.
class Session {
public:
    /// Throws EAGAIN if the role is that of subnet manager, and another program has it.
    Session(ProcessState& process_state, const fabric::DeviceView::Device& device,
            fabric::mad::Role role, int reader);
    Session(const Session&) = delete;

    AgentId add_agent(int reader, const Registration& registration);
    void remove_agent(int reader, AgentId agent);
    void send(int reader, const transport::mad::Message& message);

    struct Arrival {
        transport::mad::Message message;
        /// If this exceeds the room, `message` is only the first MAD, and the whole stays queued.
        std::size_t size = 0;
    };
    /// Call it after a read of the pipe has returned a byte or the end of the file.
    std::optional<Arrival> fetch(int reader, std::size_t room);

    /// Makes sure that a running daemon knows the file. Throws ENODEV once the fabric is down.
    void ensure_connected(int reader);
    /// Rises whenever a new daemon has been told of the file.
    unsigned reconnects() const { return reconnects_; }

private:
    using Transaction = std::tuple<AgentId, transport::mad::Class, std::uint32_t>;

    static Transaction transaction_of(const transport::mad::Message& message);
    /// Every use of the daemon goes through this, since it may disappear during any of them.
    template <typename Action>
    auto with_daemon(int reader, const Action& action);
    template <typename Request>
    typename Request::Reply call(int reader, const Request& request, int attachment = -1);
    void handshake(fabric::DaemonConnection& daemon);
    void replay(fabric::DaemonConnection& daemon);

    ProcessState& process_state_;
    const fabric::DeviceView::Device& device_;
    fabric::mad::Role role_;
    int reader_;  ///< as passed to the current call
    std::optional<fabric::DaemonClient> daemon_;
    bool is_open_ = false;                          ///< a daemon has accepted the file
    unsigned fork_generation_ = fork_generation();  ///< of the process that made the connection
    unsigned reconnects_ = 0;
    /// Held while no daemon can be reached, or the program's poll would spin on POLLHUP.
    os::Descriptor spare_writer_;

    // What a new daemon must be told.
    std::map<AgentId, Registration> agents_;
    std::map<Transaction, transport::mad::Message> unanswered_;
};

}  // namespace softhca::device::mad
