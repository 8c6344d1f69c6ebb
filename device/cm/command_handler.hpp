#pragma once

#include "device/cm/manager.hpp"
#include "device/cm/qp_attributes.hpp"

namespace softhca::device::cm {

/// One command of librdmacm on one channel. It holds the manager's lock, except while it waits for
/// the daemon, which only bind, listen and resolve_address do.
class Manager::Call {
public:
    /// `reader` is the channel's descriptor.
    Call(Manager& manager, int reader) : Call(manager, reader, pipe_of(reader)) {}
    /// For a caller who has just looked up the descriptor's inode.
    Call(Manager& manager, int reader, ino_t pipe);

    bool is_on(const Channel& channel) const { return channel_.get() == &channel; }

    Handle create_id(std::uint64_t uid, PortSpace space, QpKind qp_kind);
    // These three return how many events the program has been given, and so must acknowledge.
    std::uint32_t destroy_id(Handle handle);
    std::uint32_t migrate_id(Handle handle, int old_reader);
    std::uint32_t leave_group(Handle join);

    /// Throws unless the id is on this channel, and has not lost its device.
    Identifier& id(Handle handle) const;
    QpAttributes qp_attributes(Handle handle, std::uint32_t state) const;
    void reuse_address(Handle handle, bool reuses) const;
    void restrict_family(Handle handle, bool is_family_only) const;

    void bind(Handle handle, const SocketAddress& address);
    void listen(Handle handle, std::uint32_t backlog);
    void resolve_address(Handle handle, const std::optional<SocketAddress>& source,
                         const SocketAddress& destination);
    void resolve_route(Handle handle);
    Handle join_group(Handle handle, std::uint64_t uid, const IpAddress& group);

    void connect(Handle handle, Offer offer);
    void accept(Handle handle, std::uint64_t uid, Offer offer);
    /// The active end's answer to CONNECT_RESPONSE.
    void confirm(Handle handle);
    void reject(Handle handle, transport::cm::RejectReason reason, const Offer& offer);
    /// Data has arrived before the peer's confirmation.
    void notify_established(Handle handle);
    void disconnect(Handle handle);

    void write_event(Handle handle, const Event& event);
    std::optional<Event> take_event();
    /// After take_event() has found none: the channel, to sleep on once this call has ended.
    std::shared_ptr<Channel> empty_channel(bool will_sleep);

private:
    Identifier& id_on(const Channel& channel, Handle handle) const;
    void claim(Identifier& id, Claim request);
    void step(const Identifier& id, Step::Action action, const Offer& offer = {});

    Manager& manager_;
    ino_t pipe_;  ///< found before waiting for the lock, when the descriptor is surely still open
    std::unique_lock<std::mutex> lock_;
    int reader_;
    std::shared_ptr<Channel> channel_;
};

}  // namespace softhca::device::cm
