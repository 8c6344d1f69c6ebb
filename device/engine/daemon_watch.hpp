#pragma once

#include "device/object_lock.hpp"
#include "fabric/membership.hpp"
#include "os/mutex.hpp"
#include "os/thread.hpp"
#include "os/waker.hpp"

namespace softhca::device {

/// Notices that the daemon has died, and rejoins the fabric under a new one. It rejoins on a thread
/// of its own, since the progress thread must never wait for a daemon.
class DaemonWatch {
public:
    /// `control` guards `membership`. `rejoined` is rung after each attempt to rejoin.
    DaemonWatch(fabric::Membership& membership, os::Mutex& control, os::Poller& poller,
                const os::Waker& rejoined)
        : membership_(membership), control_(control), poller_(poller), rejoined_(rejoined) {}
    ~DaemonWatch() { request(Request::stop); }

    /// Watches the membership's current connection to the daemon.
    void watch() {
        const int socket = socket_ = membership_.daemon_socket();
        if (socket >= 0) poller_.watch_for_hang_up(socket);
    }
    /// Whether this is the daemon's socket. It is true only once, as the number may soon be reused.
    bool has_hung_up(int descriptor) { return socket_.compare_exchange_strong(descriptor, -1); }
    /// The lock keeps a fork from happening while `thread_` is being constructed.
    void start_rejoining() REQUIRES_SHARED(the_object_lock);
    /// For a forked child, which has this object but not the thread.
    void disown() {
        if (thread_) thread_->disown();
    }

private:
    enum class Request { none, rejoin, stop };

    void request(Request what);
    void run();

    fabric::Membership& membership_;
    os::Mutex& control_;
    os::Poller& poller_;
    const os::Waker& rejoined_;
    std::atomic<int> socket_ = -1;
    std::atomic<Request> request_ = Request::none;
    std::optional<os::Thread> thread_;
};

}  // namespace softhca::device
