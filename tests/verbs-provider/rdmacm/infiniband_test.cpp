// rdma_cm on an InfiniBand fabric.
#include <arpa/inet.h>

#include "fabric/ipc/subnet.hpp"
#include "tests/verbs-provider/rdmacm/daemon.hpp"
#include "tests/verbs-provider/rdmacm/support.hpp"

namespace softhca::tests {
namespace {

constexpr auto client_ip = "198.51.100.1";
constexpr auto server_ip = "198.51.100.2";

bool rerun_on_infiniband(Command options = {}) {
    options.insert(options.end(),
                   {"--link-layer", "infiniband", "--address", client_ip, "--address", server_ip});
    return rerun_with(options);
}

std::string gid_text(const ibv_gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

std::string gid_of(const CmId& end) {
    ibv_gid gid{};
    must(ibv_query_gid(end.id->verbs, 1, 0, &gid), "ibv_query_gid");
    return gid_text(gid);
}

std::uint16_t lid_of(const CmId& end) {
    ibv_port_attr port{};
    must(ibv_query_port(end.id->verbs, 1, &port), "ibv_query_port");
    return port.lid;
}

void expect_path(const CmId& from, const CmId& to) {
    ASSERT_EQ(from.id->route.num_paths, 1);
    const ibv_sa_path_rec& path = *from.id->route.path_rec;
    EXPECT_EQ(gid_text(path.sgid), gid_of(from));
    EXPECT_EQ(gid_text(path.dgid), gid_of(to));
    EXPECT_EQ(ntohs(path.slid), lid_of(from));
    EXPECT_EQ(ntohs(path.dlid), lid_of(to));
    EXPECT_EQ(path.pkey, 0xffff);
    EXPECT_EQ(path.hop_limit, 0);
    EXPECT_EQ(path.mtu, IBV_MTU_4096);
    EXPECT_EQ(from.attributes().ah_attr.dlid, lid_of(to));
    EXPECT_EQ(from.attributes().ah_attr.is_global, 0);
    EXPECT_TRUE(from.reaches_peer());
}

/// The receiver's completion of an empty datagram.
ibv_wc send_datagram(const CmId& sender, rdma_ud_param to, const CmId& receiver) {
    Buffer room(receiver.id->pd, sizeof(ibv_grh));
    ibv_sge all = room.all();
    ibv_recv_wr receive{.sg_list = &all, .num_sge = 1};
    ibv_recv_wr* refused_receive = nullptr;
    must(ibv_post_recv(receiver.id->qp, &receive, &refused_receive), "ibv_post_recv");

    const auto handle = own(ibv_create_ah(sender.id->pd, &to.ah_attr));
    ibv_send_wr send{.opcode = IBV_WR_SEND, .wr = {.ud = {handle.get(), to.qp_num, to.qkey}}};
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(sender.id->qp, &send, &refused), "ibv_post_send");
    EXPECT_EQ(next_completion(sender.id->send_cq).status, IBV_WC_SUCCESS);
    return next_completion(receiver.id->recv_cq);
}

TEST(InfiniBand, AddressesResolveToLidsThatCarryData) {
    if (rerun_on_infiniband()) return;
    Parties parties;
    parties.listener.listen(server_ip, service_port);
    ASSERT_EQ(parties.client.try_bind(client_ip, 0), 0);
    parties.establish(server_ip);
    EXPECT_NE(lid_of(parties.client), lid_of(*parties.server));
    EXPECT_EQ(ip_of(rdma_get_peer_addr(parties.server->id)), client_ip);
    expect_path(parties.client, *parties.server);
    expect_path(*parties.server, parties.client);
    ASSERT_EQ(rdma_disconnect(parties.client.id), 0);
    parties.server_side.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(InfiniBand, ADatagramReachesTheServerByItsLid) {
    if (rerun_on_infiniband()) return;
    Parties parties{RDMA_PS_UDP};
    parties.listener.listen(server_ip, service_port);
    ASSERT_EQ(parties.client.try_bind(client_ip, 0), 0);
    parties.request(server_ip);
    parties.server->accept();
    const rdma_ud_param to = parties.client_side.expect(RDMA_CM_EVENT_ESTABLISHED).param.ud;
    const ibv_wc arrival = send_datagram(parties.client, to, *parties.server);
    EXPECT_EQ(arrival.status, IBV_WC_SUCCESS);
    EXPECT_EQ(arrival.slid, lid_of(parties.client));
    EXPECT_EQ(arrival.wc_flags & IBV_WC_GRH, 0);
}

TEST(InfiniBand, AGroupHasTheMgidThatLinuxGivesIt) {
    if (rerun_on_infiniband()) return;
    for (const auto& [group, mgid] : {std::pair("239.1.2.3", "ff12:4001:ffff::f01:203"),
                                      std::pair("ff05::1:3", "ff12:6001:ffff::1:3")}) {
        const EventChannel channel;
        const auto join = [&, group = group](const CmId& id, const char* ip) {
            must(id.try_bind(ip, 0), "rdma_bind_addr");
            id.create_qp();
            os::check(rdma_join_multicast(id.id, SocketAddress(group, 0).get(), nullptr), "join");
            return channel.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
        };
        const CmId speaker(channel, RDMA_PS_UDP), hearer(channel, RDMA_PS_UDP);
        const rdma_ud_param to = join(speaker, client_ip);
        EXPECT_EQ(join(hearer, server_ip).ah_attr.dlid, to.ah_attr.dlid);
        EXPECT_GE(to.ah_attr.dlid, 0xc000);
        EXPECT_EQ(gid_text(to.ah_attr.grh.dgid), mgid);
        EXPECT_EQ(send_datagram(speaker, to, hearer).wc_flags & IBV_WC_GRH, IBV_WC_GRH);
        for (const CmId* id : {&speaker, &hearer})
            EXPECT_EQ(rdma_leave_multicast(id->id, SocketAddress(group, 0).get()), 0);
    }
}

TEST(InfiniBand, FaultsNameThePeerByItsAddress) {
    if (rerun_on_infiniband({"--fault", os::text("drop,type=cm,peer=", server_ip)})) return;
    Parties parties;
    parties.listener.listen("0.0.0.0", service_port);
    const CmId cut_off(parties.client_side);
    ASSERT_EQ(cut_off.try_bind(client_ip, 0), 0);
    cut_off.call(server_ip, service_port, saying("lost"));
    EXPECT_EQ(parties.request(client_ip, saying("heard")).words(), "heard");
}

TEST(InfiniBand, NothingResolvesUntilAManagerHasBroughtThePortsUp) {
    if (rerun_on_infiniband({"--subnet-manager", "external"})) return;
    Parties parties;
    parties.listener.listen(server_ip, service_port);
    parties.client.start_resolving(server_ip, service_port);
    EXPECT_EQ(parties.client_side.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -EHOSTUNREACH);
}

/// Does a subnet manager's work on the two adapters, in the state that the next daemon starts from.
void manage(const std::function<void(fabric::EndPort& client, fabric::EndPort& server)>& change) {
    const fabric::FabricFolder folder(fabric::Settings::from_environment());
    fabric::SubnetState subnet = *fabric::read_subnet(folder.state());
    for (std::uint8_t number = 1; number <= 2; ++number) {
        fabric::EndPort& port = subnet.nodes[number];
        port.lid = 10 + number;
        port.state = port.switch_state = fabric::LinkState::active;
        port.pkeys = {0xffff};
        subnet.forwarding[port.lid] = number;
    }
    change(subnet.nodes[1], subnet.nodes[2]);
    fabric::write_subnet(folder.state(), subnet);
    kill_running_daemon();
}

TEST(InfiniBand, AConnectionTakesAPartitionThatBothPortsMayUse) {
    if (rerun_on_infiniband({"--subnet-manager", "external"})) return;
    const Device member;  // without one, the next daemon would unplug the adapters
    Parties parties;
    manage([](fabric::EndPort& client, fabric::EndPort& server) {
        client.pkeys = {0x7fff, 0x8002, 0x8005};
        server.pkeys = {0x7fff, 0x0005};
    });
    parties.listener.listen(server_ip, service_port);
    ASSERT_EQ(parties.client.try_bind(client_ip, 0), 0);
    parties.establish(server_ip);
    EXPECT_EQ(ntohs(parties.client.id->route.path_rec->pkey), 0x8005);
    EXPECT_EQ(parties.client.attributes().pkey_index, 2);
    EXPECT_EQ(parties.server->attributes().pkey_index, 1);
    EXPECT_TRUE(parties.client.reaches_peer());
}

TEST(InfiniBand, AnotherPartitionOrADownSwitchPortStopsRequests) {
    if (rerun_on_infiniband({"--subnet-manager", "external"})) return;
    using fabric::EndPort;
    const Device member;
    for (const auto cut_off :
         {+[](EndPort&, EndPort& server) { server.pkeys = {0x8005}; },
          +[](EndPort&, EndPort& server) { server.switch_state = fabric::LinkState::down; }}) {
        Parties parties;
        manage([](EndPort&, EndPort&) {});
        parties.listener.listen(server_ip, service_port);
        ASSERT_EQ(parties.client.try_bind(client_ip, 0), 0);
        parties.client.resolve(server_ip, service_port);
        parties.client.create_qp();

        manage(cut_off);
        const CmId late(parties.client_side);
        ASSERT_EQ(late.try_bind(client_ip, 0), 0);
        ASSERT_EQ(rdma_connect(parties.client.id, nullptr), 0);
        late.start_resolving(server_ip, service_port);  // which the daemon answers after that
        parties.client_side.expect(RDMA_CM_EVENT_ADDR_ERROR);
        EXPECT_FALSE(is_readable(parties.server_side.descriptor(), {}));
    }
}

}  // namespace
}  // namespace softhca::tests
