#pragma once

#include <unistd.h>

#include <optional>

#include "device/mad/session.hpp"

namespace softhca::device::mad {

/// What a umad file is to other programs, for softhca's own tools. It keeps the adapter in use, and
/// the process's faults and capture apply to its frames. No call waits for the network. Failures
/// are thrown as an os::Error.
class ManagementPort {
public:
    /// `device` is one of those in the view of `process_state`.
    ManagementPort(ProcessState& process_state, const fabric::DeviceView::Device& device)
        : session_(process_state, device, fabric::mad::Role::agents, reader_.get()) {}

    /// Call receive() when poll reports anything on it.
    int descriptor() const { return reader_.get(); }

    AgentId add_agent(const Registration& registration) {
        return session_.add_agent(descriptor(), registration);
    }

    /// A request with a time-out gives one message: its response, or itself with ETIMEDOUT.
    void send(const transport::mad::Message& message) { session_.send(descriptor(), message); }

    /// Empty if no message is queued.
    std::optional<transport::mad::Message> receive() {
        char byte = 0;
        if (read(descriptor(), &byte, 1) < 0) return std::nullopt;
        auto arrival = session_.fetch(descriptor(), transport::mad::max_message_size);
        if (!arrival) return std::nullopt;
        return std::move(arrival->message);
    }

private:
    os::Descriptor reader_ = os::make_pipe(O_NONBLOCK, "cannot open the management port").reader;
    Session session_;
};

}  // namespace softhca::device::mad
