#include <csignal>
#include <random>

#include "device/mad/management_port.hpp"
#include "tests/daemon/management/subnet_fixture.hpp"

namespace softhca::tests {
namespace {

using fabric::LinkState;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

using Subnet = SubnetFixture;

TEST_F(Subnet, AnAdapterIsUnpluggedWhenIdleAndComesBackAsItWas) {
    ASSERT_EQ(bring_up(1, 1).status, 0);
    fabric::describe(fabric.settings({{"SOFTHCA_ADDRESS", address(2)}}));
    ASSERT_TRUE(eventually([&] { return node(2).guid == 0; }));

    ASSERT_EQ(bring_up(3, 3).status, 0);
    ASSERT_EQ(bring_up(2, 2).status, 0);
    EXPECT_EQ(node(2).description.view(), "198.51.100.2 softhca0");
    EXPECT_EQ(node(2).lid, 3);
    EXPECT_EQ(node(2).state, LinkState::active);
}

TEST_F(Subnet, AFullSwitchRefusesOneMore) {
    for (int first = 1; first < 128; first += 16) ASSERT_EQ(bring_up(first, first + 15).status, 0);
    EXPECT_THAT(bring_up(129, 129).output, HasSubstr("switch has 128 ports"));
}

TEST_F(Subnet, AFaultOfTheFabricTakesALinkDown) {
    ASSERT_EQ(bring_up(1, 2).status, 0);
    ASSERT_EQ(run(fabric.command("fault", {"add", "port-down,adapter=" + address(2)})).status, 0);
    EXPECT_EQ(node(1).state, LinkState::active);
    EXPECT_EQ(node(2).switch_state, LinkState::down);
    ASSERT_EQ(run(fabric.command("fault", {"clear"})).status, 0);
    EXPECT_EQ(node(2).state, LinkState::active);
}

/// The test is the subnet's manager, on adapter 1.
class SubnetAgent : public SubnetFixture {
protected:
    using Method = transport::mad::Method;
    using Class = transport::mad::Class;

    static constexpr std::uint16_t node_info = 0x11;
    static constexpr std::uint16_t switch_info = 0x12;
    static constexpr std::uint16_t guid_info = 0x14;
    static constexpr std::uint16_t port_info = 0x15;
    static constexpr std::uint16_t pkey_table = 0x16;
    static constexpr std::uint16_t lane_map = 0x17;
    static constexpr std::uint16_t arbitration_table = 0x18;
    static constexpr std::uint16_t forwarding_table = 0x19;
    static constexpr std::uint16_t multicast_table = 0x1b;
    static constexpr std::uint16_t invalid = transport::mad::status::bad_value;
    static constexpr std::uint16_t unsupported = transport::mad::status::bad_attribute;
    static constexpr int lost = -1;
    // Bytes of PortInfo.
    static constexpr std::size_t m_key = 7;
    static constexpr std::size_t own_lid = 17;
    static constexpr std::size_t sm_lid = 19;
    static constexpr std::size_t state = 32;
    static constexpr std::size_t physical_state = 33;

    struct Smp {
        std::vector<std::uint8_t> path;
        std::uint16_t attribute = 0;
        std::uint32_t modifier = 0;
        std::map<std::size_t, std::uint8_t> data;  ///< makes it a Set
    };

    void SetUp() override {
        ASSERT_EQ(bring_up(1, 2, "external").status, 0);
        process_state.emplace(fabric.settings({{"SOFTHCA_ADDRESS", address(1)}}));
        port.emplace(*process_state, process_state->view().devices[0]);
        agent = port->add_agent({.qp = 0, .management_class = Class::directed_route});
    }

    transport::mad::Message next() {
        std::optional<transport::mad::Message> message;
        EXPECT_TRUE(eventually([&] { return (message = port->receive()).has_value(); }));
        return message.value();
    }

    int status_of(const Smp& smp, std::uint32_t timeout_ms = 20'000) {
        std::vector<std::uint8_t> bytes(transport::mad::mad_size);
        transport::mad::Header{.management_class = Class::directed_route,
                               .method = smp.data.empty() ? Method::get : Method::set,
                               .class_specific = static_cast<std::uint16_t>(smp.path.size()),
                               .transaction = ++transaction,
                               .attribute = smp.attribute,
                               .modifier = smp.modifier}
            .write_to(bytes);
        std::fill_n(&bytes[32], 4, 0xff);
        for (const auto& [offset, value] : smp.data) bytes[64 + offset] = value;
        std::ranges::copy(smp.path, &bytes[129]);
        port->send({{.agent = agent, .timeout_ms = timeout_ms, .address = {.qp = 0, .lid = 0xffff}},
                    bytes});
        const transport::mad::Message answer = next();
        if (answer.envelope.status != 0) return lost;
        return transport::mad::Header::of(answer.bytes).status ^ transport::mad::status::returning;
    }

    std::optional<device::ProcessState> process_state;
    std::optional<device::mad::ManagementPort> port;
    transport::mad::AgentId agent = 0;
    std::uint64_t transaction = 0;
};

TEST_F(SubnetAgent, CountsARouteThatIsTooLong) {
    EXPECT_EQ(status_of({std::vector<std::uint8_t>(64, 1), node_info}, 50), lost);
    EXPECT_THAT(run(fabric.command("stats", {"--json"})).output,
                ::testing::ContainsRegex("port_rcv_errors\": *1"));
}

TEST_F(SubnetAgent, OutlivesRandomRequests) {
    const pid_t daemon = fabric.daemon_pid();
    std::mt19937 random(1);
    const auto mostly_small = [&] {
        return static_cast<std::uint32_t>(random() >>
                                          (random() % 4 == 0 ? 0 : 32 - 1 - random() % 8));
    };
    for (int round = 0; round < 1000; ++round) {
        Smp smp{{1, 2}, static_cast<std::uint16_t>(0x10 + random() % 0x12), mostly_small()};
        smp.path.resize(random() % 3);
        for (auto bytes = random() % 8; bytes > 0; --bytes)
            smp.data[random() % 64] = static_cast<std::uint8_t>(mostly_small());
        // These would lock us out, or cut the way to the other agents.
        for (std::size_t byte = 0; byte <= m_key; ++byte) smp.data.erase(byte);
        smp.data.erase(physical_state);
        ASSERT_NE(status_of(smp), lost) << "round " << round;
    }
    EXPECT_EQ(fabric.daemon_pid(), daemon);
}

TEST_F(SubnetAgent, GivesEachRequestItsStatus) {
    const std::vector<std::pair<Smp, int>> story{
        {{{}, node_info}, 0},
        {{{1, 2}, node_info}, 0},
        {{{2}, node_info}, lost},        // an adapter has one port
        {{{1, 3}, node_info}, lost},     // nothing is plugged in
        {{{1, 200}, node_info}, lost},   // there is no such port
        {{{1, 2, 1}, node_info}, lost},  // an adapter passes nothing on
        {{{1}, node_info, 0, {{0, 1}}}, unsupported},
        {{{1, 2}, switch_info}, unsupported},
        {{{1}, 0xff90}, unsupported},
        {{{1}, port_info, 128}, 0},
        {{{1}, port_info, 129}, invalid},
        {{{1}, forwarding_table, 64}, invalid},
        {{{1}, switch_info, 0, {{6, 0x10}}}, invalid},          // a top beyond the table
        {{{1, 2}, port_info, 1, {{16, 0xc0}}}, invalid},        // a multicast LID
        {{{1, 2}, port_info, 1, {{state, 4}}}, invalid},        // from Init to Active
        {{{1, 2}, port_info, 1, {{state, 3}}}, 0},              // to Armed
        {{{1, 2}, port_info, 1, {{state, 2}}}, invalid},        // back to Init
        {{{1, 2}, port_info, 1, {{state, 4}, {m_key, 9}}}, 0},  // to Active
        {{{1, 2}, port_info, 1, {{state, 1}}}, lost},           // without the M_Key
        {{{1, 2}, port_info, 1}, 0},
    };
    for (std::size_t step = 0; step < story.size(); ++step) {
        const auto& [smp, status] = story[step];
        EXPECT_EQ(status_of(smp, status == lost ? 20 : 20'000), status) << "step " << step;
    }
    EXPECT_EQ(node(2).state, LinkState::active);
    EXPECT_EQ(node(2).switch_state, LinkState::init);
}

TEST_F(SubnetAgent, SetsTheLastBlockOfEachTableAndNoneBeyond) {
    struct Table {
        std::uint16_t attribute;
        std::uint32_t last;
        std::vector<std::uint32_t> beyond;
    };
    const std::vector<Table> tables{
        {guid_info, 0, {1}},
        {pkey_table, 0, {1, 0x1'0000}},
        {lane_map, 0x8080, {0x8180, 0x8081}},
        {arbitration_table, 0x3'0080, {0x80, 0x4'0080, 0x3'0081}},
        {forwarding_table, 63, {64, 0x400'0000}},
        {multicast_table, 0x8000'001f, {0x8000'0020, 0x9000'001f}},
    };
    for (const auto& [attribute, last, beyond] : tables) {
        SCOPED_TRACE(attribute);
        const auto set = [&, attribute = attribute](std::uint32_t modifier) {
            return status_of({{1}, attribute, modifier, {{63, 1}}});
        };
        EXPECT_EQ(set(last), 0);
        EXPECT_EQ(set(UINT32_MAX), invalid);
        for (const std::uint32_t modifier : beyond) EXPECT_EQ(set(modifier), invalid) << modifier;
    }
}

TEST_F(SubnetAgent, ADisabledPortStaysSoForItsAdapterButNotForTheNext) {
    const auto use_briefly = [&] {
        fabric::describe(fabric.settings({{"SOFTHCA_ADDRESS", address(3)}}));
    };
    use_briefly();
    ASSERT_EQ(status_of({{1}, port_info, 3, {{physical_state, 0x30}}}), 0);
    for (int first = 4; first <= 128; first += 16) {
        ASSERT_EQ(bring_up(first, std::min(first + 15, 128), "external").status, 0);
    }
    ASSERT_TRUE(eventually([&] { return node(3).guid == 0; }));
    use_briefly();
    EXPECT_EQ(node(3).state, LinkState::down);

    ASSERT_EQ(bring_up(129, 129, "external").status, 0);
    EXPECT_EQ(node(3).description.view(), "198.51.100.129 softhca0");
    EXPECT_EQ(node(3).state, LinkState::init);
}

TEST_F(SubnetAgent, RepeatsATrapWhenALinkHasChanged) {
    ASSERT_EQ(status_of({{}, port_info, 1, {{own_lid, 1}}}), 0);
    ASSERT_EQ(status_of({{1}, port_info, 0, {{own_lid, 7}, {sm_lid, 1}}}), 0);
    ASSERT_EQ(status_of({{1}, switch_info, 0, {{7, 7}}}), 0);
    ASSERT_EQ(status_of({{1}, forwarding_table, 0, {{1, 1}}}), 0);
    port->add_agent(transport::mad::Registration{.qp = 0, .management_class = Class::subnet}.serve(
        {Method::trap}));

    ASSERT_EQ(bring_up(3, 3, "external").status, 0);
    const transport::mad::Message trap = next();
    EXPECT_EQ(trap.envelope.address.lid, 7);
    EXPECT_EQ(trap.bytes.at(64 + 5), 128);
    EXPECT_EQ(next().bytes, trap.bytes);
}

TEST_F(SubnetAgent, ANewDaemonCarriesOn) {
    ASSERT_EQ(status_of({{}, port_info, 1, {{own_lid, 42}, {state, 3}, {m_key, 9}}}), 0);

    fabric.kill_daemon();
    ASSERT_EQ(status_of({{}, port_info, 1}), 0);
    EXPECT_EQ(status_of({{}, port_info, 1, {{own_lid, 43}}}, 20), lost);
    EXPECT_EQ(node(1).lid, 42);
    EXPECT_EQ(node(1).state, LinkState::armed);
}

TEST_F(SubnetTools, ANewDaemonKeepsTheSubnetForAProgramThatIsNotBackYet) {
    ASSERT_EQ(bring_up(1, 1, "external").status, 0);
    Process program(on(1, "stdbuf -oL ibv_asyncwatch"));
    ASSERT_TRUE(program.wait_for_output("async event FD")) << program.output();
    program.signal(SIGSTOP);
    fabric.kill_daemon();

    EXPECT_THAT(bring_up(2, 2, "builtin").output, HasSubstr("--subnet-manager external"));
    EXPECT_THAT(run(fabric.command("up", {"--link-layer", "ethernet"})).output,
                HasSubstr("infiniband"));
    EXPECT_EQ(node(1).description.view(), "198.51.100.1 softhca0");
    EXPECT_EQ(bring_up(2, 2, "external").status, 0);
}

TEST_F(SubnetTools, TheBuiltInManagerAnswersQueries) {
    ASSERT_EQ(bring_up(1, 3).status, 0);
    const std::vector<std::pair<std::string, std::string>> answers{
        {"sminfo", "sm lid 1 .*MASTER"},
        {"saquery -c", "Class version\\.+2"},
        {"saquery NR", "softhca switch.*100.1 softhca0.*100.2 softhca1.*100.3 softhca2"},
        {"saquery PIR 1/3", "PortNum\\.+3.*Active"},
        {"saquery -s", "IsSM ports.*EndPortLid\\.+1\n"},
        {"saquery --src-to-dst 2:4", R"(dgid\.+fe80::200:0:c633:6403.*mtu\.+0x85.*rate\.+0x90)"},
        {"saquery --src-to-dst 2:9", "^$"},
        {"smpquery -G nodedesc " + guid(3), address(3)},
        {"smpquery -c nodedesc 1 0,2", address(2)},
        {"ibroute 1", "0x0004 003 .*4 valid lids"},
    };
    for (const auto& [question, answer] : answers) {
        EXPECT_THAT(ask(question), ContainsRegex(answer)) << question;
    }
}

TEST_F(SubnetTools, TheBuiltInManagerBringsBackAPortThatWasDisabled) {
    ASSERT_EQ(bring_up(1, 3).status, 0);
    expect_a_disabled_port_to_fail_and_return();
}

}  // namespace
}  // namespace softhca::tests
