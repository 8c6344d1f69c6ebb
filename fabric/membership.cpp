#include "fabric/membership.hpp"

#include "os/log.hpp"

namespace softhca::fabric {
namespace {

/// The request keeps the ID that the first daemon gave, and so asks later ones for the same.
DaemonClient::Handshake join_handshake(protocol::Join& request, const DeviceView& view,
                                       int config_event) {
    for (const DeviceView::Device& device : view.devices) request.adapters.add(device.adapter);
    return [&request, config_event](DaemonConnection& daemon) {
        request.member = daemon.call(request, config_event).member;
    };
}

}  // namespace

Membership::Membership(const Settings& settings, const DeviceView& view, int config_event,
                       const std::optional<FabricFolder>& inherited)
    : request_(std::make_unique<protocol::Join>()),
      daemon_(settings, join_handshake(*request_, view, config_event), inherited) {
    directory().lock_as_alive(id_);  // first, or a new daemon would remove the socket as stale
    listener_ = os::listen_in(folder().state(), member_socket_name(id_));
}

void Membership::listen_for_relays() {
    relay_listener_ = os::listen_in(folder().state(), relay_socket_name(id_));
}

void Membership::rejoin() try { daemon_.connect(); } catch (const std::exception& error) {
    if (!is_stale()) os::warn_of("softhca: cannot rejoin the fabric: ", error);
}

}  // namespace softhca::fabric
