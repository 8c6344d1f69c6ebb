#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "daemon/core/event_loop.hpp"
#include "fabric/ipc/protocol.hpp"

namespace softhca::fabric {

/// The fabric's adapters, and who keeps each of them in use.
class Adapters {
public:
    using List = device::protocol::AdapterList;

    explicit Adapters(EventLoop& loop) : loop_(loop) {}

    /// Those in use as they are, and the others with the request's options. Throws if the options
    /// contradict one in use. What process `launcher` holds does not count: it is changing its
    /// mind.
    List resolve(const device::protocol::Describe& request, pid_t launcher) const;
    /// Throws if one of them has come into use with other options since it was resolved.
    void confirm(const List& adapters) const;

    void hold_while_connected(const List& adapters, int connection);
    void hold_while_alive(const List& adapters, pid_t pid, os::Descriptor pidfd);
    void hold_until_down(const List& adapters);
    /// Ends the hold of a connection or a pidfd.
    void release(int descriptor);
    void on_release(std::function<void()> handler) { release_handler_ = std::move(handler); }

    /// One that is held and suits, or null.
    const device::Adapter* find(const std::function<bool(const device::Adapter&)>& suits) const;
    bool any_held() const { return !users_.empty() || !held_up_.empty(); }

private:
    using ByGuid = std::map<std::uint64_t, device::Adapter>;

    struct User {
        ByGuid adapters;
        pid_t pid = 0;  ///< of a launched program, if it is in our PID namespace
        os::Descriptor pidfd;
    };

    static constexpr std::uint64_t any_guid = 0;

    /// Null if nobody uses it.
    const device::Adapter* in_use(std::uint64_t guid, pid_t except = 0) const;
    static void add(ByGuid& held, const List& adapters);

    EventLoop& loop_;
    std::map<int, User> users_;  ///< by the descriptor that tells of their death
    ByGuid held_up_;
    std::function<void()> release_handler_;
};

}  // namespace softhca::fabric
