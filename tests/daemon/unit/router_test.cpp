#include "daemon/adapters/addressing.hpp"
#include "daemon/router/mad_router.hpp"
#include "fabric/faults/fault_list.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "os/unix_socket.hpp"
#include "tests/daemon/unit/fixture.hpp"

namespace softhca::daemon {
namespace {

using fabric::Adapter;
using fabric::Counter;
using transport::IpAddress;

/// A router between the adapters of an Ethernet fabric, with the test as its endpoint.
class Router : public ManualLoop, public MadRouter::Endpoint {
protected:
    static Adapter adapter_at(const char* address) {
        return addressed_adapter({.address = *IpAddress::parse(address)}, {});
    }
    void send(const Adapter& from, const IpAddress& to) {
        router.route(from.guid, {.datagram = {.header = {from.gids[1], to}}});
    }
    void set_fault(const char* spec) {
        set_rules({{fabric::parse_faults(spec).front(), 1, now, 1}});
    }
    void set_rules(const std::vector<fabric::Rule>& rules) {
        fabric::write_fault_list(folder, rules);
        notifier.notify();
    }
    std::uint64_t counted(const Adapter& adapter, Counter counter) const {
        return fabric::CounterStore::read(folder).total_of(adapter.guid)[counter];
    }

    const Adapter* find_adapter(const Adapters::Predicate& matches) const override {
        for (const Adapter* adapter : {&by_default, &a, &b}) {
            if (matches(*adapter)) return adapter;
        }
        return nullptr;
    }
    ProgramFilter* program_of(const Adapter& /*adapter*/, MadFrame& /*frame*/) override {
        return nullptr;
    }
    void receive(std::uint64_t guid, const Datagram& /*datagram*/) override {
        receivers.push_back(guid);
    }
    void undeliverable(const Adapter& /*sender*/, MadFrame& /*frame*/) override { ++undelivered; }

    const Adapter by_default = addressed_adapter({}, {});
    const Adapter a = adapter_at("127.0.0.1");
    const Adapter b = adapter_at("127.0.0.2");
    std::vector<std::uint64_t> receivers;
    int undelivered = 0;

    device::RandomSource draw = [] { return 7U; };
    StateFolder state{folder, scratch.scratch()};
    Adapters adapters{loop};
    Members members{loop, state, draw};
    Server server{loop, os::listen_in(folder, "socket")};
    ChangeNotifier notifier{state};
    Outages outages{loop, adapters, state};
    MadCounters counters{loop, folder};
    Subnet no_subnet{loop, adapters, members, notifier, outages, state};
    NetworkPorts ports{loop, server, adapters, outages, counters, state};
    SharedState shared{loop, draw, folder, server, adapters, counters, ports, no_subnet};
    MadRouter router{shared, fabric::QpType::ud, *this};
};

TEST_F(Router, PrefersTheAdapterThatWasGivenAnAddressToTheDefaultOne) {
    send(b, a.gids[1]);
    EXPECT_THAT(receivers, ElementsAre(a.guid));
}

TEST_F(Router, ReachesTheDefaultAdapterByItsLinkLocalGid) {
    send(b, by_default.gids[0]);
    EXPECT_THAT(receivers, ElementsAre(by_default.guid));
}

TEST_F(Router, LoopsBackWhatTheDefaultAdapterSendsToItsOwnAddress) {
    send(by_default, a.gids[1]);
    EXPECT_THAT(receivers, ElementsAre(by_default.guid));
}

TEST_F(Router, ReturnsAFrameForAnUnknownAddressToTheEndpoint) {
    send(a, *IpAddress::parse("127.0.0.3"));
    EXPECT_THAT(receivers, IsEmpty());
    EXPECT_EQ(undelivered, 1);
}

TEST_F(Router, HoldsADelayedFrameUntilItIsDue) {
    set_fault("delay=5ms");
    send(a, b.gids[1]);
    advance(4ms);
    EXPECT_THAT(receivers, IsEmpty());
    advance(1ms);
    EXPECT_THAT(receivers, ElementsAre(b.guid));
    EXPECT_FALSE(router.has_delayed_frames());
}

TEST_F(Router, KeepsFramesInOrderWhenADelayIsCleared) {
    set_fault("delay=5ms");
    send(a, b.gids[1]);
    set_rules({});
    send(a, a.gids[1]);
    advance(5ms);
    EXPECT_THAT(receivers, ElementsAre(b.guid, a.guid));
}

TEST_F(Router, CountsACorruptFrameWithoutUsingUpAMemberId) {
    set_fault("corrupt=100%");
    send(a, b.gids[1]);
    EXPECT_THAT(receivers, IsEmpty());
    EXPECT_EQ(counted(b, Counter::bad_icrc), 0);
    advance(20ms);
    EXPECT_EQ(counted(a, Counter::injected_faults), 1);
    EXPECT_EQ(counted(b, Counter::bad_icrc), 1);
    EXPECT_EQ(members.join(3, 0), 1);
}

}  // namespace
}  // namespace softhca::daemon
