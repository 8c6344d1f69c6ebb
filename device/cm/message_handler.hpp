#pragma once

#include "device/cm/failure_log.hpp"
#include "device/cm/id_table.hpp"

namespace softhca::device::cm {

/// Changes the ids' states and posts their events when the cause lies outside the program: a
/// message from the daemon, the daemon's death, or a fault.
class MessageHandler {
public:
    MessageHandler(ProcessState& process_state, DaemonSession& daemon, IdTable& ids)
        : process_state_(process_state), daemon_(daemon), ids_(ids) {}

    /// If memory runs out, it can be called again with the same message.
    void handle(const fabric::DaemonMessage& message);
    /// Tells a new daemon of an id's port and connection. An attempt to connect ends instead.
    void restore(CmId& id);
    /// For when no daemon can be reached: the program sees the id's device removed.
    void fail(CmId& id);
    /// For when a fault has removed the id's device.
    void remove_device(CmId& id);

private:
    void handle(const ipc::BindResult& result);
    void handle(const ipc::ConnectRequest& request);
    void handle(const ipc::CmEvent& event);
    void establish(CmId& id, const ipc::CmEvent& event);
    /// The peer's parameters, with read depths no greater than the id's device can match.
    ipc::ConnParam within_limits(const CmId& id, ipc::ConnParam params) const;

    ProcessState& process_state_;
    DaemonSession& daemon_;
    IdTable& ids_;
    FailureLog failures_{process_state_};
};

}  // namespace softhca::device::cm
