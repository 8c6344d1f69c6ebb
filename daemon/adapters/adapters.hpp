#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "daemon/core/event_loop.hpp"
#include "fabric/ipc/protocol.hpp"

namespace softhca::daemon {

/// The fabric's adapters. An adapter exists while somebody holds it: a connected process, a program
/// that `softhca run` has launched, or `softhca up`.
class Adapters {
public:
    using List = fabric::protocol::AdapterList;
    using Predicate = std::function<bool(const fabric::Adapter&)>;

    explicit Adapters(EventLoop& loop) : loop_(loop) {}

    /// The adapters that the request asks for. An idle adapter takes the request's options, and one
    /// in use keeps its own. Throws if the options contradict an adapter in use. The holds of
    /// process `launcher` are ignored, since it is replacing them.
    List resolve(const fabric::protocol::Describe& request, pid_t launcher) const;
    /// Throws if one of the adapters has come into use with other options since resolve().
    void confirm(const List& adapters) const;

    void hold_while_connected(const List& adapters, int connection);
    void hold_while_alive(const List& adapters, pid_t pid, os::Descriptor pidfd);
    void hold_until_down(const List& adapters);
    /// Ends the hold of a connection or a pidfd.
    void release(int descriptor);
    void on_release(std::function<void()> handler) { release_handler_ = std::move(handler); }

    /// A held adapter that matches, or null.
    const fabric::Adapter* find(const Predicate& matches) const;
    bool is_held(std::uint64_t guid) const {
        return find([guid](const fabric::Adapter& one) { return one.guid == guid; }) != nullptr;
    }
    /// The held adapters, for `softhca map` and `softhca top`.
    fabric::protocol::AdapterListing list(std::uint64_t network_namespace) const;
    bool any_held() const { return !users_.empty() || !held_up_.empty(); }

private:
    using ByGuid = std::map<std::uint64_t, fabric::Adapter>;

    struct User {
        ByGuid adapters;
        pid_t pid = 0;  ///< of a launched program, if it is in our PID namespace
        os::Descriptor pidfd;
    };

    static constexpr std::uint64_t any_guid = 0;

    /// The adapter, if `softhca up` or a living process other than `except` holds it. Otherwise
    /// null.
    const fabric::Adapter* in_use(std::uint64_t guid, pid_t except = 0) const;
    static void add(ByGuid& held, const List& adapters);

    EventLoop& loop_;
    std::map<int, User> users_;  ///< by their connections or pidfds
    ByGuid held_up_;             ///< by `softhca up`
    std::function<void()> release_handler_;
};

}  // namespace softhca::daemon
