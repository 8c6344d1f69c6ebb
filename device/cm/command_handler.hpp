#pragma once

#include "device/cm/manager.hpp"
#include "device/cm/qp_attributes.hpp"

namespace softhca::device::cm {

/// Runs one command that librdmacm has written to a channel, as the kernel's ucma does. It holds
/// cm_mutex for its whole life, except while it waits for the daemon.
class CommandHandler {
public:
    /// `reader` is the channel's descriptor, and `pipe` its inode. The caller looks that up before
    /// this waits for the lock, since another thread may close the descriptor meanwhile.
    CommandHandler(Manager& manager, int reader, ino_t pipe);

    bool is_on(const Channel& channel) const { return channel_.get() == &channel; }

    Handle create_id(std::uint64_t uid, PortSpace space, ipc::QpKind qp_kind);
    // These three return the number of events that the program was given, and must acknowledge.
    std::uint32_t destroy_id(Handle handle);
    std::uint32_t migrate_id(Handle handle, int old_reader);
    std::uint32_t leave_group(Handle join);

    /// Throws unless the id is on this channel, and has not lost its device.
    CmId& id(Handle handle) const;
    QpAttributes qp_attributes(Handle handle, std::uint32_t state) const;
    void reuse_address(Handle handle, bool reuses) const;
    void restrict_family(Handle handle, bool is_family_only) const;

    void bind(Handle handle, const ipc::SocketAddress& address);
    void listen(Handle handle, std::uint32_t backlog);
    void resolve_address(Handle handle, const std::optional<ipc::SocketAddress>& source,
                         const ipc::SocketAddress& destination);
    void resolve_route(Handle handle);
    Handle join_group(Handle handle, std::uint64_t uid, const IpAddress& group);

    void connect(Handle handle, ipc::ConnParam params);
    void accept(Handle handle, std::uint64_t uid, ipc::ConnParam params);
    /// Answers CONNECT_RESPONSE, at the active end.
    void confirm(Handle handle);
    void reject(Handle handle, RejectReason reason, const ipc::ConnParam& params);
    /// For rdma_notify: data has arrived before the peer's confirmation.
    void notify_established(Handle handle);
    void disconnect(Handle handle);

    void write_event(Handle handle, const Event& event);
    std::optional<Event> take_event();
    /// After take_event() has found none, returns the channel to sleep on once this has ended.
    std::shared_ptr<Channel> empty_channel(bool will_sleep);

private:
    CmId& id_on(const Channel& channel, Handle handle) const;
    void request_bind(CmId& id, ipc::BindRequest request);
    /// Tells the analysis what `lock_` guarantees.
    Manager& manager() const ASSERT_CAPABILITY(cm_mutex) { return manager_; }

    const os::LockGuard<os::Mutex> lock_{cm_mutex};
    Manager& manager_;
    IdTable& ids_ = manager().ids();
    DaemonSession& daemon_ = manager().daemon();
    int reader_;
    std::shared_ptr<Channel> channel_;
};

}  // namespace softhca::device::cm
