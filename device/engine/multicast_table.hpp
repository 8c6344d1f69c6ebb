#pragma once

#include <map>

#include "device/engine/packet_handler.hpp"
#include "fabric/membership.hpp"

namespace softhca::device {

/// The multicast groups to which this process's QPs are attached.
class MulticastTable {
public:
    explicit MulticastTable(const fabric::Membership& membership) : membership_(membership) {}

    /// Returns whether it is this process's first QP in that group on that port.
    bool attach(const transport::IpAddress& group, std::uint64_t port_guid, PacketHandler& qp)
        REQUIRES(the_object_lock) {
        const bool is_first = !qps_.contains({group, port_guid});
        const auto added = qps_.emplace(Key{group, port_guid}, &qp);
        try {
            if (is_first)
                membership_.subscriptions().add(membership_.id(),
                                                fabric::Subscriptions::tag_of(group, port_guid));
        } catch (const std::exception&) {
            qps_.erase(added);
            throw;
        }
        return is_first;
    }

    /// Returns whether it was the last.
    bool detach(const transport::IpAddress& group, std::uint64_t port_guid, PacketHandler& qp)
        REQUIRES(the_object_lock) {
        for (auto [entry, end] = qps_.equal_range({group, port_guid}); entry != end;)
            entry = entry->second == &qp ? qps_.erase(entry) : std::next(entry);
        if (qps_.contains({group, port_guid})) return false;
        membership_.subscriptions().remove(membership_.id(),
                                           fabric::Subscriptions::tag_of(group, port_guid));
        return true;
    }

    /// Delivers datagrams that the port with this GUID has received. A GUID of 0 stands for all
    /// adapters without a port. Returns how many were strays.
    [[gnu::noinline]] std::size_t receive(std::span<const transport::Frame> frames,
                                          std::uint64_t port_guid) const
        REQUIRES_SHARED(the_object_lock) {
        std::size_t strays = 0;
        for (const transport::Frame& frame : frames) {
            const auto [first, end] =
                qps_.equal_range({frame.network_header().destination, port_guid});
            if (first == end) ++strays;
            for (auto entry = first; entry != end; ++entry) entry->second->receive({&frame, 1});
        }
        return strays;
    }

private:
    using Key = std::pair<transport::IpAddress, std::uint64_t>;  ///< a group and a port's GUID

    const fabric::Membership& membership_;
    std::multimap<Key, PacketHandler*> qps_ GUARDED_BY(the_object_lock);
};

}  // namespace softhca::device
