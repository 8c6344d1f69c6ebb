#pragma once

#include <chrono>
#include <filesystem>
#include <thread>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/ipc/protocol.hpp"
#include "os/error.hpp"

namespace softhca::fabric {

/// The longest that a client waits for the daemon.
inline constexpr std::chrono::seconds daemon_timeout{10};

/// Finds lib/softhca of this build or installation, with the daemon, the provider and the shim.
std::filesystem::path library_folder();

/// One connection to a fabric's daemon, which ends if the daemon dies. See also DaemonClient.
class DaemonConnection {
public:
    DaemonConnection() = default;
    /// Starts a daemon if none listens.
    explicit DaemonConnection(const FabricFolder& folder);
    /// Starts a keeper, which is the daemon's program in the role of serving one network port.
    static DaemonConnection to_new_keeper(const FabricFolder& folder, std::chrono::seconds timeout);

    /// Waits for the reply. An ErrorReply is thrown as an os::Error, and a hang-up as EAGAIN.
    template <typename Request>
    typename Request::Reply call(const Request& request, int attachment = -1) {
        typename Request::Reply reply;
        call(request, reply, attachment);
        return reply;
    }
    /// The same, for a reply that is too large for a small stack.
    template <typename Request>
    void call(const Request& request, typename Request::Reply& reply, int attachment) {
        // If sending fails, the answer says why: it is an ErrorReply, or a hang-up.
        DaemonMessage::send(socket_.get(), request, attachment);
        if (await_answer().copy_to(reply)) return;
        throw os::Error(EPROTO, "the daemon of ", fabric_, " gave a malformed answer");
    }

    /// Has the daemon remove the fabric's files and exit.
    void stop(const FabricFolder& folder);

    int socket() const { return socket_.get(); }
    bool is_open() const;

private:
    DaemonMessage await_answer();

    std::filesystem::path fabric_;
    os::Descriptor socket_;
    std::chrono::seconds timeout_ = daemon_timeout;
};

/// Repeats `attempt`, which connects anew, while it fails with EAGAIN. That happens when a daemon
/// is just starting or exiting.
template <typename Attempt>
auto with_retries(const Attempt& attempt) {
    const auto deadline = std::chrono::steady_clock::now() + daemon_timeout;
    for (std::chrono::microseconds pause{250};; pause += pause / 2) {
        try {
            return attempt();
        } catch (const os::Error& error) {
            if (error.code() != EAGAIN || std::chrono::steady_clock::now() + pause > deadline)
                throw;
        }
        std::this_thread::sleep_for(pause);
    }
}

}  // namespace softhca::fabric
