#pragma once

#include "device/engine/rx_path.hpp"

namespace softhca::device {

/// Handles events on the links' sockets: it accepts the rings that other processes offer, reads
/// doorbells, and removes a link when the process at its other end has gone.
class LinkManager {
public:
    LinkManager(ObjectLock& object_lock, os::Poller& poller, RxPath& rx, TxPath& tx)
        : object_lock_(object_lock), poller_(poller), rx_(rx), tx_(tx) {}

    /// Accepts rings at `socket`, which must outlive this. If `egress` is given, their frames are
    /// sent on through that port. Listening twice at one socket has no effect.
    void listen(const os::Descriptor& socket, const OwnedPort* egress = nullptr)
        REQUIRES(the_object_lock);
    /// Waits, for a second at most, until the progress thread has opened the rings offered so far.
    void await_new_rings() EXCLUDES(the_object_lock);

    // Only the progress thread calls these.

    /// `descriptor` is that of a listener or of a doorbell, and has become readable.
    void handle(int descriptor) EXCLUDES(the_object_lock);
    /// Watches the paused listeners again if that is due. Returns when to call it next.
    transport::Time resume_listeners(transport::Time now);

private:
    struct Listener {
        const os::Descriptor& socket;
        const OwnedPort* egress;
    };

    void accept_rings(const Listener& listener) EXCLUDES(the_object_lock);
    bool has_new_ring() EXCLUDES(the_object_lock);

    ObjectLock& object_lock_;
    os::Poller& poller_;
    RxPath& rx_;
    TxPath& tx_;
    std::map<int, Listener> listeners_ GUARDED_BY(the_object_lock);  ///< by descriptor
    std::vector<int> paused_listeners_;
    transport::Time resume_at_;
};

}  // namespace softhca::device
