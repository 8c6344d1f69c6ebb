#include "fabric/membership.hpp"

#include "os/log.hpp"
#include "os/unix_socket.hpp"

namespace softhca::device {

struct Membership::Admission {
    FabricFolder folder;
    std::unique_ptr<protocol::Join> request;
    int bell;
    MemberId id;
    DaemonConnection daemon;
};

Membership::Admission Membership::admit(const Settings& settings, const View& view, int bell,
                                        const std::optional<FabricFolder>& inherited) {
    auto request = std::make_unique<protocol::Join>();
    for (const View::Device& device : view.devices) request->adapters.add(device.adapter);
    return with_retries([&] {
        const bool has_folder = inherited && !is_removed(inherited->state());
        FabricFolder folder = has_folder ? *inherited : FabricFolder(settings);
        DaemonConnection daemon(folder);
        const MemberId id = request->member = daemon.call(*request, bell).member;
        return Admission{std::move(folder), std::move(request), bell, id, std::move(daemon)};
    });
}

Membership::Membership(const Settings& settings, const View& view, int bell,
                       const std::optional<FabricFolder>& inherited)
    : Membership(admit(settings, view, bell, inherited)) {}

Membership::Membership(Admission admission)
    : folder_(std::move(admission.folder)),
      request_(std::move(admission.request)),
      bell_(admission.bell),
      id_(admission.id),
      daemon_(std::move(admission.daemon)),
      directory_(Directory::open_in(folder_.state())) {
    directory_.prove_alive(id_);  // first, or a new daemon would sweep the socket away
    listener_ = os::listen_in(folder_.state(), member_socket_name(id_));
}

std::uint32_t Membership::lease_block() {
    return with_retries([&] {
        if (!reconnect()) {
            throw os::Error(ENODEV, "the fabric ", folder_.path(),
                            " was taken down: close the device and open it again");
        }
        return daemon_.call(protocol::Lease{}).first_qpn;
    });
}

os::Descriptor Membership::connect_to(MemberId member) const {
    return os::connect_in(folder_.state(), member_socket_name(member));
}

void Membership::listen_for_relays() {
    relay_listener_ = os::listen_in(folder_.state(), relay_socket_name(id_));
}

os::Descriptor Membership::connect_for_relay(MemberId member) const {
    return os::connect_in(folder_.state(), relay_socket_name(member));
}

os::Descriptor Membership::connect_to_port(std::uint64_t guid) const {
    return os::connect_in(folder_.state(), port_socket_name(guid));
}

void Membership::rejoin() {
    try {
        with_retries([&] { reconnect(); });
    } catch (const std::exception& error) {
        os::warn_of("softhca: cannot rejoin the fabric: ", error);
    }
}

bool Membership::reconnect() {
    if (daemon_.is_open()) return true;
    daemon_ = {};
    if (directory_.is_stale()) return false;
    DaemonConnection daemon(folder_);
    daemon.call(*request_, bell_);
    daemon_ = std::move(daemon);
    return true;
}

}  // namespace softhca::device
