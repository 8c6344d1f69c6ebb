// Counters, as sysfs and `softhca stats` show them, and the other attributes that change.
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <fstream>

#include "fabric/ipc/fabric_folder.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

constexpr auto port_folder = "/sys/class/infiniband/softhca0/ports/1/";
/// IPv4, UDP, BTH and ICRC.
constexpr std::uint64_t frame_overhead = 20 + 8 + 12 + 4;

std::string port_attribute(const std::string& file) {
    std::string line;
    std::getline(std::ifstream(port_folder + file), line);
    return line;
}

std::uint64_t port_counter(const std::string& file) {
    return std::stoull(port_attribute(file));
}

std::string own_fabric() {
    return std::getenv("SOFTHCA_FABRIC");
}

std::string command_output(Command words, const std::string& fabric = own_fabric()) {
    words.insert(words.begin(), SOFTHCA_COMMAND);
    const Outcome outcome = run(words, {{"SOFTHCA_FABRIC", fabric}});
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    return outcome.output;
}

nlohmann::json adapter_stats(const std::string& fabric = own_fabric()) {
    return nlohmann::json::parse(command_output({"stats", "--json"}, fabric)).at("adapters").at(0);
}

std::uint64_t count_in(const nlohmann::json& owner, const char* name) {
    return owner.at("counters").at(name).get<std::uint64_t>();
}

/// UC has no acknowledgements, so these three frames are all that there is.
struct ThreeFrames {
    static constexpr std::size_t payload = 3000;
    static constexpr std::uint64_t bytes = payload + 3 * frame_overhead;

    ThreeFrames() {
        pair.b.receive({buffer.all()});
        pair.a.post({IBV_WR_SEND, {buffer.all()}});
        EXPECT_THAT(pair.b.next(), Succeeded());
    }

    Device device;
    Buffer buffer{device, payload};
    Pair pair{device, {.type = IBV_QPT_UC}};
};

TEST(Counters, SysfsAndStatsCountEveryFrame) {
    if (rerun_with({})) return;
    EXPECT_EQ(port_counter("counters/port_xmit_packets"), 0);
    auto traffic = std::make_unique<ThreeFrames>();
    const nlohmann::json adapter = adapter_stats();
    for (const auto& [file, value] : std::map<std::filesystem::path, std::uint64_t>{
             {"counters/port_xmit_packets", 3},
             {"counters/unicast_rcv_packets", 3},
             {"counters/port_xmit_data", ThreeFrames::bytes / 4},
             {"counters/port_rcv_data", ThreeFrames::bytes / 4},
             {"counters/port_rcv_errors", 0},
             {"hw_counters/rcvd_pkts", 3},
             {"hw_counters/tx_bytes", ThreeFrames::bytes}}) {
        EXPECT_EQ(port_counter(file), value) << file;
        EXPECT_EQ(count_in(adapter, file.filename().c_str()), value) << file;
    }

    const nlohmann::json& process = adapter.at("processes").at(0);
    const nlohmann::json& sender = process.at("qps").at(0);
    EXPECT_EQ(process.at("pid").get<int>(), getpid());
    EXPECT_EQ(sender.at("peer").at("qpn").get<std::uint32_t>(), traffic->pair.b.qp->qp_num);
    EXPECT_EQ(count_in(sender, "sent_pkts"), 3);
    EXPECT_EQ(count_in(sender, "rcvd_pkts"), 0);
    EXPECT_THAT(command_output({"stats"}), HasSubstr("UC RTS"));
    traffic.reset();
    EXPECT_EQ(port_counter("hw_counters/sent_pkts"), 3);
}

TEST(Counters, AreLiveHoweverAToolFindsThem) {
    if (is_sanitized) GTEST_SKIP() << "stock programs cannot load a sanitized provider";
    if (rerun_with({})) return;
    const ThreeFrames traffic;
    for (const char* script : {"cat $0/hw_counters/sent_pkts", "cd $0/hw_counters && cat sent_*",
                               "read n < $0/hw_counters/sent_pkts && echo $n",
                               "grep -rs . $0 | sed -n 's/.*sent_pkts://p'"}) {
        EXPECT_EQ(command_output({"run", "sh", "-c", script, port_folder}), "3\n") << script;
    }
}

TEST(Counters, NeitherFallNorOvershootWhileProcessesLeave) {
    if (rerun_with({})) return;
    std::deque<Peer> peers;
    while (peers.size() < 12) {
        const Peer& peer = peers.emplace_back([](const SideChannel& test) {
            const ThreeFrames traffic;
            test.meet();
            pause();
        });
        peer.meet();
    }
    const auto state = std::filesystem::path(own_fabric()) / fabric::state_folder_name;
    for (int member = 1; !peers.empty(); ++member) {
        peers.pop_front();
        const auto stats = state / ("stats-" + std::to_string(member));
        const auto deadline = std::chrono::steady_clock::now() + default_limit;
        for (bool is_there = true; is_there;) {
            is_there = exists(stats);
            ASSERT_EQ(port_counter("hw_counters/sent_pkts"), 3 * 12);
            ASSERT_TRUE(std::chrono::steady_clock::now() < deadline);
        }
    }
}

TEST(Counters, OutliveProcessesAndDaemonsButNotTheFabric) {
    if (rerun_with({})) return;
    const ScratchFabric fabric;
    setenv("SOFTHCA_FABRIC", fabric.folder().c_str(), 1);
    EXPECT_THAT(command_output({"stats", "--json"}), HasSubstr(R"("adapters": [])"));
    EXPECT_FALSE(exists(fabric.folder()));

    EXPECT_EQ(Peer([](const SideChannel&) { const ThreeFrames traffic; }).wait(), 0);
    Peer victim([](const SideChannel& test) {
        const ThreeFrames traffic;
        test.meet();
        pause();
    });
    victim.meet();
    victim.stop();  // or it would start another daemon
    fabric.kill_daemon();
    victim.kill();
    const nlohmann::json adapter = adapter_stats();
    EXPECT_EQ(count_in(adapter, "sent_pkts"), 6);
    EXPECT_TRUE(adapter.at("processes").empty());
    EXPECT_EQ(fabric.daemon_pid(), 0);

    EXPECT_EQ(port_counter("hw_counters/sent_pkts"), 6);  // under a new daemon
    EXPECT_FALSE(exists(fabric.folder() / fabric::state_folder_name / "stats-2"));
    command_output({"down"});
    EXPECT_THAT(command_output({"stats"}), HasSubstr("No program"));
}

TEST(Counters, AnyProcessNameStaysText) {
    if (rerun_with({})) return;
    static std::string name = "a\"\\\n\x1b[2J\x7f\xc2\x9b\xff é";
    program_invocation_short_name = name.data();
    const ThreeFrames traffic;
    EXPECT_EQ(adapter_stats().at("processes").at(0).at("name").get<std::string>(),
              "a\"\\\n\x1b[2J\x7f\xc2\x9b\uFFFD é");
    EXPECT_THAT(command_output({"stats"}),
                HasSubstr("\"a\\\"\\\\\\n\\u001b[2J\\u007f\\u009b\uFFFD é\"\n"));
}

TEST(Counters, ShowALossAndItsRepair) {
    if (rerun_with({"--fault", "drop,nth=2,qp-index=1"})) return;
    const Device device;
    const Buffer source(device, 3000), target(device, 3000);
    const Pair pair(device);
    ASSERT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote()}), Succeeded());
    EXPECT_EQ(port_counter("hw_counters/injected_faults"), 1);
    EXPECT_EQ(port_counter("hw_counters/out_of_sequence"), 1);
    EXPECT_EQ(port_counter("hw_counters/packet_seq_err"), 1);
    EXPECT_EQ(port_counter("hw_counters/retrans_pkts"), 2);
}

TEST(Counters, PayloadIsEachMessagesDataOnce) {
    if (rerun_with({"--fault", "duplicate,qp-index=1", "--fault", "drop,nth=2,qp-index=1"})) return;
    const Device device;
    const Buffer source(device, 4000), target(device, 4000);
    const Pair reliable(device);
    reliable.b.receive({target.all()});
    for (const Request& request :
         {Request{IBV_WR_RDMA_WRITE, {source.part(0, 3001)}, target.remote()},
          Request{IBV_WR_SEND, {source.part(0, 101)}},
          Request{IBV_WR_RDMA_READ, {target.part(0, 2001)}, source.remote()},
          Request{IBV_WR_ATOMIC_FETCH_AND_ADD, {target.part(8, 8)}, target.remote()}}) {
        ASSERT_THAT(reliable.a.perform(request), Succeeded());
    }
    const Pair connected(device, {.type = IBV_QPT_UC});
    connected.b.receive({target.all()});
    connected.a.post({IBV_WR_SEND, {source.part(0, 1501)}});
    ASSERT_THAT(connected.b.next(), Succeeded());
    const Pair datagram(device, {.type = IBV_QPT_UD});
    ibv_ah_attr path{.grh = {.dgid = datagram.b.address().gid, .sgid_index = 1, .hop_limit = 1},
                     .is_global = 1,
                     .port_num = 1};
    const Handle<ibv_ah> handle = own(ibv_create_ah(device.pd.get(), &path));
    datagram.b.receive({target.all()});
    datagram.a.post({.local = {source.part(0, 33)}, .to = {handle.get(), datagram.b.qp->qp_num}});
    ASSERT_THAT(datagram.b.next(), Succeeded());

    const nlohmann::json qps = adapter_stats().at("processes").at(0).at("qps");
    std::vector<std::uint64_t> sent;
    std::vector<std::uint64_t> received;
    for (const nlohmann::json& qp : qps) {
        sent.push_back(count_in(qp, "tx_payload_bytes"));
        received.push_back(count_in(qp, "rx_payload_bytes"));
    }
    EXPECT_THAT(sent, ElementsAre(3001 + 101, 2001 + 8, 1501, 0, 33, 0));
    EXPECT_THAT(received, ElementsAre(2001 + 8, 3001 + 101, 0, 1501, 0, 33));
    EXPECT_GT(port_counter("hw_counters/retrans_pkts"), 0);
    EXPECT_GT(port_counter("hw_counters/duplicate_request"), 0);
}

/// Of the adapter's youngest process: PDs, CQs, regions and registered bytes.
std::vector<std::uint64_t> holdings() {
    const nlohmann::json process = adapter_stats().at("processes").back();
    return {process.at("pds"), process.at("cqs"), process.at("regions"),
            process.at("registered_bytes")};
}

TEST(Holdings, FollowWhatAProcessMakesAndDestroys) {
    if (rerun_with({})) return;
    const Device device;
    const Buffer kept(device, 1000);
    {
        const Device second;
        const Handle<ibv_cq> cq = second.create_cq(1);
        Buffer buffer(second, 5000);
        const Handle<ibv_mr> null = own(ibv_alloc_null_mr(second.pd.get()));
        EXPECT_EQ(ibv_reg_mr(second.pd.get(), nullptr, 100, 0), nullptr);
        EXPECT_THAT(holdings(), ElementsAre(2, 1, 3, 6000));
        ASSERT_EQ(ibv_rereg_mr(buffer.mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr,
                               buffer.bytes.data(), 200, 0),
                  0);
        EXPECT_THAT(command_output({"stats"}),
                    HasSubstr("    pds 2  cqs 1  regions 3  registered_bytes 1200\n"));
        EXPECT_THAT(command_output({"stats", "--prometheus"}),
                    ::testing::ContainsRegex("\nsofthca_process_registered_bytes[^ ]* 1200\n"));
        ASSERT_NE(ibv_alloc_pd(second.context.get()), nullptr);  // it goes with its context
    }
    EXPECT_THAT(holdings(), ElementsAre(1, 0, 1, 1000));
}

TEST(LiveAttributes, PortIsDownOnlyForTheProcessWithTheFault) {
    if (rerun_with({"--fault", "port-down"})) return;
    EXPECT_EQ(port_attribute("state"), "1: DOWN");
    EXPECT_EQ(port_attribute("phys_state"), "3: Disabled");
    if (is_sanitized) return;
    EXPECT_EQ(command_output({"run", "cat", port_folder + std::string("state")}), "4: ACTIVE\n");
}

TEST(LiveAttributes, GidsFollowAChangeOfAddress) {
    if (rerun_with({"--fault", "address-change=127.0.0.9"})) return;
    const Device device;
    for (int index = 1; index <= 3; ++index) {
        ibv_gid gid{};
        ASSERT_EQ(ibv_query_gid(device.context.get(), 1, index, &gid), 0);
        EXPECT_EQ(be64toh(gid.global.interface_id), 0xffff7f000009);
    }
}

TEST(LiveAttributes, RemovedDeviceLeavesTheListAndComesBack) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3"})) return;
    const auto listed = [] {
        std::string names;
        ibv_device** const list = ibv_get_device_list(nullptr);
        for (ibv_device** one = list; *one != nullptr; ++one) names += ibv_get_device_name(*one);
        ibv_free_device_list(list);
        return names;
    };
    EXPECT_EQ(listed(), "softhca0softhca1");
    command_output({"fault", "add", "remove,adapter=127.0.0.3"});
    EXPECT_EQ(listed(), "softhca0");
    command_output({"fault", "clear"});
    EXPECT_EQ(listed().size(), std::strlen("softhca0softhca1"));
    EXPECT_NO_THROW(Device(1));
}

}  // namespace
}  // namespace softhca::tests
