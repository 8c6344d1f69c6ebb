#pragma once

#include <unistd.h>

#include <optional>

#include "device/mad/session.hpp"

namespace softhca::device::mad {

/// An adapter's management port, for softhca's own programs. It keeps the adapter in use, and its
/// frames are under the attachment's faults and in its capture. No call waits for the network.
/// Failures are thrown as an os::Error.
class Port {
public:
    /// `device` is one of the attachment's view.
    Port(Attachment& attachment, const View::Device& device, Role role = Role::agents)
        : reader_(make_port_pipe(false)), session_(attachment, device, role, reader_.get()) {}

    /// Call receive() when poll reports anything on it.
    int descriptor() const { return reader_.get(); }

    AgentId add_agent(const Registration& registration) {
        return session_.add_agent(descriptor(), registration);
    }
    void remove_agent(AgentId agent) { session_.remove_agent(descriptor(), agent); }

    /// A request with a time-out ends in one message: its response, or itself with ETIMEDOUT.
    void send(const transport::mad::Message& message) { session_.send(descriptor(), message); }

    /// Empty if none waits.
    std::optional<transport::mad::Message> receive() {
        char byte = 0;
        if (read(descriptor(), &byte, 1) < 0) return std::nullopt;
        auto arrival = session_.fetch(descriptor(), transport::mad::max_message_size);
        if (!arrival) return std::nullopt;
        return std::move(arrival->message);
    }

private:
    os::Descriptor reader_;
    Session session_;
};

}  // namespace softhca::device::mad
