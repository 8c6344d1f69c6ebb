#pragma once

#include <chrono>
#include <filesystem>
#include <thread>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/ipc/protocol.hpp"
#include "os/error.hpp"

namespace softhca::device {

/// The longest that a client waits for the daemon.
inline constexpr std::chrono::seconds daemon_patience{10};

/// lib/softhca of this build or installation: the daemon, the provider and the shim.
std::filesystem::path library_folder();

/// A client's connection to its fabric's daemon.
class DaemonConnection {
public:
    DaemonConnection() = default;
    /// Starts a daemon if none listens.
    explicit DaemonConnection(const FabricFolder& folder);
    /// Starts a daemon of the other kind, which keeps a port.
    static DaemonConnection to_new_keeper(const FabricFolder& folder,
                                          std::chrono::seconds patience);

    /// Throws a refusal as an os::Error; EAGAIN says that the daemon went away.
    template <typename Request>
    typename Request::Reply call(const Request& request, int attachment = -1) {
        typename Request::Reply reply;
        call(request, reply, attachment);
        return reply;
    }
    /// The same, for a reply that is too large for a small stack.
    template <typename Request>
    void call(const Request& request, typename Request::Reply& reply, int attachment) {
        // If sending fails, the answer says why: the daemon's last words, or its hang-up.
        Message::send(socket_.get(), request, attachment);
        if (await_answer().copy_to(reply)) return;
        throw os::Error(EPROTO, "the daemon of ", fabric_, " gave a malformed answer");
    }

    /// Has the daemon remove the fabric's files and exit.
    void stop(const FabricFolder& folder);

    int socket() const { return socket_.get(); }
    bool is_open() const;

private:
    Message await_answer();

    std::filesystem::path fabric_;
    os::Descriptor socket_;
    std::chrono::seconds patience_ = daemon_patience;
};

/// Repeats `attempt`, which connects anew, while it meets a daemon that is just coming or going.
template <typename Attempt>
auto with_retries(const Attempt& attempt) {
    const auto deadline = std::chrono::steady_clock::now() + daemon_patience;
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

}  // namespace softhca::device
