#pragma once

#include <map>
#include <vector>

#include "device/client/membership.hpp"
#include "device/engine/station.hpp"

namespace softhca::device {

/// The multicast groups to which this process's QPs are attached.
class Groups final : public Station {
public:
    explicit Groups(const Membership& membership) : membership_(membership) {}

    void attach(const transport::IpAddress& group, Station& station) {
        if (!groups_.contains(group)) {
            membership_.subscriptions().add(membership_.id(), Subscriptions::tag_of(group));
        }
        groups_[group].push_back(&station);
    }

    void detach(const transport::IpAddress& group, Station& station) {
        std::erase(groups_[group], &station);
        if (!groups_[group].empty()) return;
        groups_.erase(group);
        membership_.subscriptions().remove(membership_.id(), Subscriptions::tag_of(group));
    }

    std::size_t receive(std::span<const transport::Frame> frames) override {
        std::size_t strays = 0;
        for (const transport::Frame& frame : frames) {
            const auto group = groups_.find(frame.network_header().destination);
            if (group == groups_.end()) {
                ++strays;
                continue;
            }
            for (Station* station : group->second) station->receive({&frame, 1});
        }
        return strays;
    }

    void take_turn() override {}

private:
    const Membership& membership_;
    std::map<transport::IpAddress, std::vector<Station*>> groups_;
};

}  // namespace softhca::device
