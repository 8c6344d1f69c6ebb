#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "daemon/adapters/adapters.hpp"
#include "daemon/adapters/outages.hpp"
#include "daemon/core/event_loop.hpp"
#include "daemon/members/change_notifier.hpp"
#include "daemon/members/members.hpp"
#include "daemon/subnet/store.hpp"
#include "daemon/subnet/traffic.hpp"
#include "fabric/faults/rule.hpp"

namespace softhca::daemon {

/// An InfiniBand fabric's subnet. It keeps the adapters in use plugged into the switch, forwards
/// their MADs, and publishes the state. On an Ethernet fabric it is empty and idle.
class Subnet {
public:
    using SmpHandler = std::function<void(const subnet::NodeDatagram&)>;

    /// Loads the subnet of an earlier daemon, if there was one.
    Subnet(EventLoop& loop, const Adapters& adapters, const Members& members,
           ChangeNotifier& notifier, Outages& outages, const StateFolder& folder);

    /// Plugs in the adapters that are new, and publishes that. Throws if the switch has too few
    /// free ports. `devices` has the adapters' names, and is empty if a Describe request has given
    /// them already.
    void plug(std::span<const fabric::Adapter> adapters,
              std::span<const fabric::protocol::WantedDevice> devices = {});
    void unplug_all();
    /// Takes links down and brings them up, as the fabric's list of faults says.
    void reload_faults();

    /// The handler gets the SMPs that reach a node and are not for its subnet management agent.
    void on_smp(SmpHandler handler) { smp_handler_ = std::move(handler); }
    /// For a MAD of QP 1, returns the GUID of the node that it reaches, if any. An SMP may change
    /// the subnet, so it is queued for the next flush(), and nothing is returned.
    std::optional<std::uint64_t> send(subnet::NodeDatagram sent);

    void set_is_sm(std::uint64_t guid, bool is_sm);
    const fabric::SubnetState& state() const;

    /// The built-in manager's answer to a request of the administration class that has reached the
    /// switch. Empty if the manager is external.
    std::vector<std::uint8_t> administer(transport::Bytes request) const;

private:
    std::optional<subnet::Node> node_of(std::uint64_t guid) const;
    /// Null if nobody holds the node's adapter.
    const fabric::Adapter* adapter_at(subnet::Node node) const;
    bool is_in_use(subnet::Node node) const;
    void check_against_absent_members(const fabric::Adapter& adapter) const;
    void make_room(std::span<const fabric::Adapter> adapters);
    void apply_faults(subnet::Node node, const fabric::Adapter& adapter);
    /// Adopts what root has written to the adapter's node_desc.
    void update_description(subnet::Node node);
    /// Runs four times a second, to follow timed faults and to unplug unused adapters.
    void poll();
    void repeat_traps();
    void train();
    void read_violations();
    void flush_soon() { flush_timer_.set_within({}); }
    void flush();
    void publish();
    void try_to_publish();

    EventLoop& loop_;
    const Adapters& adapters_;
    const Members& members_;
    ChangeNotifier& notifier_;
    Outages& outages_;
    const StateFolder& folder_;
    subnet::Store store_;
    std::unique_ptr<subnet::Model> model_;  ///< null until the fabric has been InfiniBand
    std::array<Time, subnet::node_count> last_used_{};
    std::vector<fabric::Rule> faults_;
    std::vector<subnet::NodeDatagram> queued_smps_;
    SmpHandler smp_handler_;
    bool has_been_ethernet_ = false;  ///< since the model was made
    bool is_inherited_ = false;       ///< from an earlier daemon, whose members may not all be back
    Timer poll_timer_{loop_, [this] { poll(); }};
    Timer trap_timer_{loop_, [this] { repeat_traps(); }};
    Timer training_timer_{loop_, [this] { train(); }};
    Timer flush_timer_{loop_, [this] { flush(); }};
};

}  // namespace softhca::daemon
