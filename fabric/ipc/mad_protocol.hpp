#pragma once

#include "fabric/ipc/mad_doorbell.hpp"
#include "fabric/ipc/protocol.hpp"
#include "transport/mad/message.hpp"

// What a client says to the daemon's MAD layer. Each request gets one answer, at once.
//
// An open port is a pipe. The daemon holds the writing end, and keeps a byte in the pipe while
// messages wait. The port closes with the last copy of the reading end, whoever has inherited it.
// A message longer than one MAD travels in a file, which the client attaches.
namespace softhca::device::mad {

using transport::mad::Address;
using transport::mad::AgentId;
using transport::mad::Envelope;
using transport::mad::Registration;

enum class Role : std::uint32_t {
    agents,          ///< umad
    subnet_manager,  ///< issm: it has no agents, and a port has one at most
};

struct Done {
    static constexpr auto kind = MessageKind::mad_done;
};

/// The first message of a connection, with the pipe's writing end. Several may name one pipe.
struct Open {
    static constexpr auto kind = MessageKind::mad_open;
    struct Reply {
        static constexpr auto kind = MessageKind::mad_opened;
        std::uint32_t is_new = 0;    ///< to this daemon
        std::uint32_t is_taken = 0;  ///< by another subnet manager, so nothing was opened
    };
    Adapter adapter;
    decltype(protocol::WantedDevice::name) device_name;
    std::uint8_t reserved = 0;
    Role role = Role::agents;
    std::uint32_t padding = 0;
};

/// The program's own faults. Its capture file comes with it, if there is one.
struct Configure {
    static constexpr auto kind = MessageKind::mad_configure;
    using Reply = Done;
    std::uint64_t seed = 0;
    std::int64_t since = 0;  ///< nanoseconds on the steady clock
    FixedText<1024> spec;    ///< of one fault, or empty
};

/// Comes with the program's TestLog, and after its capture file.
struct LogStrikes {
    static constexpr auto kind = MessageKind::mad_log_strikes;
    using Reply = Done;
};

struct Register {
    static constexpr auto kind = MessageKind::mad_register;
    struct Reply {
        static constexpr auto kind = MessageKind::mad_registered;
        AgentId agent = 0;
    };
    static constexpr AgentId any = transport::mad::max_agents;
    Registration registration;
    AgentId agent = any;  ///< or the one that an earlier daemon gave
    std::uint32_t reserved = 0;
};

struct Unregister {
    static constexpr auto kind = MessageKind::mad_unregister;
    using Reply = Done;
    AgentId agent = 0;
};

/// A message's first MAD, and its whole size.
struct Head {
    Envelope envelope;
    std::uint32_t size = 0;
    transport::mad::MadBytes bytes{};
};

struct Send {
    static constexpr auto kind = MessageKind::mad_send;
    using Reply = Done;
    Head head;
};

/// For one who has taken the byte from the pipe. The message stays if it does not fit.
struct Fetch {
    static constexpr auto kind = MessageKind::mad_fetch;
    struct Reply {
        static constexpr auto kind = MessageKind::mad_fetched;
        Head head;  ///< of size 0 if none waits
    };
    std::uint32_t room = 0;
    std::uint32_t room_with_file = 0;  ///< with which it will ask again, if that helps
};

}  // namespace softhca::device::mad
