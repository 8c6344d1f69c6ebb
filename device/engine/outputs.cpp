#include "device/engine/outputs.hpp"

#include <algorithm>

#include "device/link/queued_link.hpp"
#include "device/link/ring_link.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"

namespace softhca::device {

std::uint32_t Outlet::leave_line() {
    const std::uint32_t qpn = line_[front_++];
    if (2 * front_ >= line_.size()) {
        line_.erase(line_.begin(), line_.begin() + static_cast<std::ptrdiff_t>(front_));
        front_ = 0;
    }
    return qpn;
}

Outlet* Outputs::connect(const Destination& destination) noexcept try {
    const auto find = [&] {
        return outlets_.find_if(
            [&](const Outlet& outlet) { return outlet.destination == destination; });
    };
    const bool is_nobody = destination.member == 0 && destination.port_guid == 0;
    if (Outlet* outlet = find(); outlet != nullptr || is_nobody) return outlet;

    const os::NoCancellation no_cancellation;
    const std::lock_guard lock(connecting_);
    if (Outlet* outlet = find()) return outlet;
    if (Outlet* other = other_lane(destination); other != nullptr && other->serves_all_lanes)
        return other;
    const bool is_relay = destination.lane == Destination::relay_lane;
    os::Descriptor socket = is_relay ? membership_.connect_for_relay(destination.member)
                            : destination.member != 0
                                ? membership_.connect_to(destination.member)
                                : membership_.connect_to_port(destination.port_guid);
    if (!socket) return nullptr;
    std::unique_ptr<Transmitter> ring = create_ring(std::move(socket), destination.port_guid);
    if (is_relay) ring = with_queue(std::move(ring));
    poller_.watch(ring->descriptor());
    return &add(destination, std::move(ring));
} catch (const std::exception& error) {
    Outlet* other = share_lanes(destination);
    if (other == nullptr) os::warn_of("softhca: cannot reach another process: ", error);
    return other;
}

Outlet* Outputs::other_lane(const Destination& destination) const {
    return outlets_.find_if(
        [&](const Outlet& outlet) { return outlet.destination.is_beside(destination); });
}

Outlet* Outputs::share_lanes(const Destination& destination) {
    outlets_.slots().for_each([&](std::size_t slot) {
        Outlet& outlet = outlets_[slot];
        if (outlet.destination.is_beside(destination)) outlet.serves_all_lanes = true;
    });
    return other_lane(destination);
}

template <typename Visit>
void Outputs::for_each_outlet(const Audience& audience, Visit visit) {
    membership_.subscriptions().for_each_member(audience.tag, [&](MemberId member) {
        if (Outlet* outlet = connect({.member = member, .port_guid = audience.port_guid}))
            visit(*outlet);
    });
    if (!audience.leaves_by_port) return;
    if (Outlet* outlet = connect({.port_guid = audience.port_guid})) visit(*outlet);
}

Outlet* Outputs::full_outlet_of(const Audience& audience) {
    Outlet* full = nullptr;
    for_each_outlet(audience, [&](Outlet& outlet) {
        const std::lock_guard lock(outlet.lock);
        if (outlet.link->has_room()) {
            outlet.is_stalled = false;
        } else if (!outlet.is_stalled) {
            full = &outlet;
        }
    });
    return full;
}

void Outputs::multicast(const Audience& audience, transport::Bytes frame) {
    for_each_outlet(audience, [&](Outlet& outlet) {
        if (send(outlet, {&frame, 1}) != 0) return;
        const bool is_from_port = audience.port_guid != 0 && !audience.leaves_by_port;
        is_from_port ? count_missed(audience.port_guid, 1) : count_unsent(audience.port_guid);
    });
}

std::size_t Outputs::send(Outlet& outlet, std::span<const transport::Bytes> frames) {
    const std::lock_guard lock(outlet.lock);
    std::size_t sent = 0;
    while (sent < frames.size() && copy_to(*outlet.link, frames[sent])) ++sent;
    flush(outlet);
    return sent;
}

Outlet& Outputs::add(const Destination& destination, std::unique_ptr<Transmitter> link) {
    const std::size_t slot = outlets_.free_slot();
    return outlets_.insert(slot, std::make_unique<Outlet>(slot, destination, std::move(link)));
}

void Outputs::remove(Outlet& outlet) {
    backlog_.erase(outlet.slot);
    maybe_unread_.erase(outlet.slot);
    const std::unique_ptr<Outlet> removed = outlets_.take(outlet.slot);
    share_lanes(removed->destination);  // if the peer lives, it had no room for this ring
    while (removed->has_line()) {
        if (Station* station = stations_.find(removed->leave_line())) station->take_turn();
    }
}

Outlet* Outputs::with_descriptor(int descriptor) const {
    return outlets_.find_if(
        [&](const Outlet& outlet) { return outlet.link->descriptor() == descriptor; });
}

void Outputs::flush(Outlet& outlet) {
    if (!outlet.link->flush() || outlet.has_line()) backlog_.insert(outlet.slot);
    maybe_unread_.insert(outlet.slot);
}

bool Outputs::serve_backlog() {
    // Bounded, since the caller has frames to receive as well.
    constexpr int turns_at_a_time = 16;
    bool served = false;
    backlog_.for_each([&](std::size_t slot) {
        for (int turn = 0; turn < turns_at_a_time; ++turn) {
            const std::optional<std::uint32_t> qpn = next_in_line(outlets_[slot]);
            if (!qpn) return;
            if (Station* station = stations_.find(*qpn)) station->take_turn();
            served = true;
        }
    });
    return served;
}

std::optional<std::uint32_t> Outputs::next_in_line(Outlet& outlet) {
    const std::lock_guard lock(outlet.lock);
    if (outlet.link->flush() && !outlet.has_line()) backlog_.erase(outlet.slot);
    if (!outlet.has_line() || !outlet.link->has_room()) return std::nullopt;
    outlet.is_stalled = false;
    return outlet.leave_line();
}

bool Outputs::arm() {
    bool all = true;
    backlog_.for_each([&](std::size_t slot) { all &= outlets_[slot].link->arm(); });
    return all;
}

bool Outputs::has_used_port() const {
    return outlets_.find_if([](const Outlet& outlet) {
        return outlet.destination.is_port() && outlet.link->position() > 0;
    }) != nullptr;
}

void Outputs::nudge(transport::Time now) {
    maybe_unread_.for_each([&](std::size_t slot) {
        Outlet& outlet = outlets_[slot];
        const std::unique_lock lock(outlet.lock, std::try_to_lock);
        if (lock && !outlet.link->nudge(now)) maybe_unread_.erase(slot);
    });
}

}  // namespace softhca::device
