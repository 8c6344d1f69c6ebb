#include "fabric/ipc/daemon_client.hpp"

namespace softhca::fabric {

DaemonClient::DaemonClient(const Settings& settings, Handshake handshake,
                           std::optional<FabricFolder> folder)
    : handshake_(std::move(handshake)), fabric_{with_retries([&] {
          // A daemon that is just leaving may remove the folder.
          if (!folder || is_removed(folder->state())) folder.emplace(settings);
          open(*folder);
          return *folder;
      })} {}

void DaemonClient::open(const FabricFolder& folder) {
    DaemonConnection connection(folder);
    handshake_(connection);
    connection_ = std::move(connection);
}

void DaemonClient::connect() {
    if (connection_.is_open()) return;
    disconnect();
    with_retries([&] {
        if (fabric_.directory.is_stale()) {
            throw os::Error(ENODEV, "the fabric ", fabric_.folder.path(),
                            " was taken down: close the device and open it again");
        }
        open(fabric_.folder);
    });
}

void DaemonClient::disconnect() {
    if (os::Poller* poller = std::exchange(poller_, nullptr)) poller->forget(socket());
    connection_ = {};
    sender_.clear();
}

void DaemonClient::watch(os::Poller& poller) {
    if (poller_ == nullptr) poller.watch(socket(), backlog() != 0);
    poller_ = &poller;
}

os::Transfer DaemonClient::receive(DaemonMessage& message) {
    if (backlog() != 0) {
        sender_.flush(socket());
        if (backlog() == 0 && poller_ != nullptr) poller_->watch(socket(), false);
    }
    const os::Transfer outcome = message.receive(socket());
    if (outcome == os::Transfer::closed) disconnect();
    return outcome;
}

}  // namespace softhca::fabric
