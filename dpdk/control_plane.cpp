#include "dpdk/control_plane.hpp"

#include <utility>

#include "device/link/path_mtu.hpp"
#include "dpdk/neighbour/datagram.hpp"

namespace softhca::dpdk {

std::optional<MacAddress> ControlPlane::resolve(const IpAddress& source,
                                                const IpAddress& neighbour) {
    const os::LockGuard lock(mutex_);
    const auto [mac, solicitation] = host_.resolve(source, neighbour, coarse_now());
    if (solicitation) ethdev_.transmit_first(*solicitation);
    return mac;
}

void ControlPlane::join(const IpAddress& group) {
    {
        const os::LockGuard lock(mutex_);
        memberships_.join(group);
        report(coarse_now());
    }
    update_multicast_filter();
}

void ControlPlane::leave(const IpAddress& group) {
    {
        const os::LockGuard lock(mutex_);
        if (const auto message = memberships_.leave(group)) ethdev_.transmit_first(*message);
    }
    update_multicast_filter();
}

/// A NIC takes milliseconds for this, for which the data path must not wait.
void ControlPlane::update_multicast_filter() {
    os::UniqueLock lock(mutex_);
    const std::vector<MacAddress> groups = memberships_.link_addresses();
    lock.unlock();
    ethdev_.set_multicast_filter(groups);
}

void ControlPlane::tick(bool link_is_up) {
    const os::LockGuard lock(mutex_);
    const bool link_was_up = std::exchange(link_was_up_, link_is_up);
    if (!link_is_up) return;
    if (!link_was_up) {
        for (const ControlFrame& frame : host_.on_link_up()) ethdev_.transmit_first(frame);
        memberships_.renew();
    }
    report(coarse_now());
    // An answer that found the queue full would otherwise wait for the next datagram.
    ethdev_.transmit({});
}

/// A veth passes a UDP socket's run of frames on as one datagram. The driver cuts off its end and
/// does not tell the size of its frames, so the port cannot take it apart.
void ControlPlane::warn_if_gso_run(Bytes frame) {
    const Bytes datagram = frame.subspan(transport::EthernetHeader::size);
    const std::size_t size = stated_roce_size(datagram);
    if (!ethdev_.is_gso_run(size)) return;
    const IpAddress source = source_of(datagram);
    if (const os::LockGuard lock(mutex_); !gso_warnings_.should_log(source)) return;
    os::warn(os::text("softhca: frames from ", source,
                      " are lost, because several arrive as one datagram of ", size,
                      " bytes (UDP GSO across a veth); on the sender, run `ethtool -K INTERFACE "
                      "tx-udp-segmentation off`"));
}

bool ControlPlane::is_for_joined_group(Bytes frame) {
    const IpAddress group = destination_of(frame.subspan(transport::EthernetHeader::size));
    const os::LockGuard lock(mutex_);
    return memberships_.has_joined(group);
}

void ControlPlane::receive(Bytes frame) {
    const auto message = ControlMessage::parse(frame);
    const Time now = coarse_now();
    const os::LockGuard lock(mutex_);
    if (!message || is_discovery(*message)) {
        if (const auto answer = host_.receive(frame, now)) ethdev_.transmit_first(*answer);
    } else if (memberships_.receive(*message)) {
        report(now);
    } else if (const auto echo = host_.echo(*message, now)) {
        if (!ethdev_.kernel_answers_for(message->destination)) ethdev_.transmit_if_idle(*echo);
    } else if (const auto path = host_.path_mtu_in(*message)) {
        if (path_mtu_warnings_.should_log(path->destination))
            device::warn_of_path_mtu(path->destination, path->mtu);
    }
}

void ControlPlane::report(Time now) {
    for (const ControlFrame& frame : memberships_.take_due_reports(now)) {
        ethdev_.transmit_first(frame);
    }
}

}  // namespace softhca::dpdk
