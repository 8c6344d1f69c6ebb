#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "daemon/adapters/adapters.hpp"
#include "daemon/adapters/outages.hpp"
#include "daemon/core/event_loop.hpp"
#include "daemon/herald.hpp"
#include "daemon/members/members.hpp"
#include "daemon/subnet/store.hpp"
#include "daemon/subnet/traffic.hpp"
#include "fabric/faults/rule.hpp"

namespace softhca::fabric {

/// An InfiniBand fabric's subnet: keeps the adapters in use plugged into the switch, carries their
/// management datagrams, and publishes the state. On an Ethernet fabric it is empty and idle.
class Subnet {
public:
    using Delivery = std::function<void(std::uint64_t guid, const transport::mad::Datagram&)>;

    /// Carries on from an earlier daemon.
    Subnet(EventLoop& loop, const Adapters& adapters, const Members& members, Herald& herald,
           Outages& outages, const StateFolder& folder);

    /// Plugs in those that are not, and publishes that. Throws if the switch has no room for all.
    /// `devices` has their names. It is empty for those who join, or come back, with adapters that
    /// have been described already.
    void plug(std::span<const device::Adapter> adapters,
              std::span<const device::protocol::WantedDevice> devices = {});
    void unplug_all();
    /// Cuts and mends links by the fabric's list of faults.
    void review_faults();

    /// For all that reaches an adapter and is not for its SMA, and for the switch's PerfMgt. Never
    /// called from within send().
    void on_delivery(Delivery delivery) { deliver_ = std::move(delivery); }
    /// Is told of each datagram that is dropped as malformed, and who sent it.
    void on_malformed(Delivery handler) { report_malformed_ = std::move(handler); }
    /// Fills in the source LID. A datagram that leads nowhere is lost.
    void send(std::uint64_t from_guid, transport::mad::Datagram datagram);

    void set_is_sm(std::uint64_t guid, bool is_sm);
    const device::SubnetState& state() const;

    /// The built-in manager's answer to a request of the administration class that has reached the
    /// switch. Empty if the manager is external.
    std::vector<std::uint8_t> administer(transport::Bytes request) const;

private:
    using Clock = EventLoop::Clock;

    std::optional<subnet::Node> node_of(std::uint64_t guid) const;
    /// Null if nobody holds it.
    const device::Adapter* adapter_at(subnet::Node node) const;
    bool is_in_use(subnet::Node node) const;
    void stand_in_for_absent_members(const device::Adapter& newcomer) const;
    void make_room(std::span<const device::Adapter> adapters);
    void apply_faults(subnet::Node node, const device::Adapter& adapter);
    /// Takes over what root has written to the adapter's node_desc.
    void update_description(subnet::Node node);
    /// Runs `work` after `delay`, unless `is_due` says that it is going to run already.
    void schedule(bool& is_due, Clock::duration delay, void (Subnet::*work)());
    void keep_reviewing();
    void review();
    void repeat_traps();
    void train();
    void look_up_violations();
    void flush_soon();
    void flush();
    void publish();
    void try_to_publish();

    EventLoop& loop_;
    const Adapters& adapters_;
    const Members& members_;
    Herald& herald_;
    Outages& outages_;
    const StateFolder& folder_;
    subnet::Store store_;
    std::unique_ptr<subnet::Model> model_;  ///< null until the fabric has been InfiniBand
    std::array<Clock::time_point, subnet::node_count> last_used_{};
    std::vector<device::Rule> faults_;
    std::vector<subnet::Parcel> posted_;
    Delivery deliver_;
    Delivery report_malformed_;
    bool has_been_ethernet_ = false;  ///< since the model was made
    bool is_inherited_ = false;       ///< from an earlier daemon, whose members may not all be back
    bool is_review_due_ = false;
    bool is_repetition_due_ = false;
    bool is_training_due_ = false;
    bool is_flush_due_ = false;
};

}  // namespace softhca::fabric
