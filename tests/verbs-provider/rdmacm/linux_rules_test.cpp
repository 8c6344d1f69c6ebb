// Rules of Linux's rdma_cm that hold on every adapter.
#include <arpa/inet.h>
#include <net/if.h>

#include "tests/support/capability.hpp"
#include "tests/support/edge_watch.hpp"
#include "tests/verbs-provider/rdmacm/support.hpp"

namespace softhca::tests {
namespace {

class LinuxRules : public ::testing::Test, protected Parties {
protected:
    /// The default adapter's GID 0.
    static std::string link_local_ip() {
        ibv_gid gid{};
        must(ibv_query_gid(Device().context.get(), 1, 0, &gid), "ibv_query_gid");
        std::array<char, INET6_ADDRSTRLEN> text{};
        return inet_ntop(AF_INET6, &gid, text.data(), text.size());
    }
};

TEST_F(LinuxRules, ASecondListenIsRefusedAndTheFirstGoesOn) {
    listener.listen("0.0.0.0", service_port);
    EXPECT_EQ(errno_of(rdma_listen(listener.id, 1)), EINVAL);
    establish();
}

TEST_F(LinuxRules, AClashWithAWildcardIsNotAvailableAndAnyOtherIsInUse) {
    ASSERT_EQ(listener.try_bind("127.0.0.1", service_port), 0);
    EXPECT_EQ(client.try_bind("127.0.0.1", service_port), EADDRINUSE);
    EXPECT_EQ(client.try_bind("0.0.0.0", service_port), EADDRNOTAVAIL);
    ASSERT_EQ(client.try_bind("0.0.0.0", service_port + 1), 0);
    for (const char* ip : {"0.0.0.0", "127.0.0.1"})
        EXPECT_EQ(CmId(client_side).try_bind(ip, service_port + 1), EADDRNOTAVAIL) << ip;
}

TEST_F(LinuxRules, AnIpv6AddressClashesWithTheIpv4WildcardUnlessItKeepsToItsFamily) {
    ASSERT_EQ(listener.try_bind("0.0.0.0", service_port), 0);
    EXPECT_EQ(client.try_bind("::1", service_port), EADDRNOTAVAIL);
    ASSERT_EQ(client.try_set(RDMA_OPTION_ID_AFONLY, 1), 0);
    EXPECT_EQ(client.try_bind("::1", service_port), 0);
}

TEST_F(LinuxRules, ALinkLocalSourceNeedsTheScopeOfAnInterface) {
    const std::string ip = link_local_ip();
    EXPECT_EQ(client.try_bind(ip.c_str(), 0), EINVAL);
    EXPECT_EQ(client.try_bind((ip + "%999999").c_str(), 0), ENODEV);
    SocketAddress unscoped(ip.c_str(), 0);
    SocketAddress scoped((ip + "%lo").c_str(), service_port);
    EXPECT_EQ(errno_of(rdma_resolve_addr(client.id, unscoped.get(), scoped.get(), 1000)), EINVAL);
}

TEST_F(LinuxRules, ALinkLocalAddressKeepsItsScope) {
    const std::string ip = link_local_ip() + "%lo";
    listener.listen(ip.c_str(), service_port);
    establish(ip.c_str());
    EXPECT_EQ(ip_of(rdma_get_local_addr(listener.id)), ip);
    EXPECT_EQ(ip_of(rdma_get_local_addr(client.id)), ip);
    EXPECT_EQ(ip_of(rdma_get_peer_addr(client.id)), ip);
}

TEST_F(LinuxRules, APortBelow1024NeedsPrivilegeToBindButNotToListen) {
    const bool was_privileged = os::has_capability(CAP_NET_BIND_SERVICE);
    EXPECT_EQ(listener.try_bind("127.0.0.1", 445), was_privileged ? 0 : EACCES);
    drop_capability(CAP_NET_BIND_SERVICE);
    EXPECT_EQ(rdma_listen(listener.id, 1), 0);
    EXPECT_EQ(client.try_bind("127.0.0.1", 1023), EACCES);
    EXPECT_EQ(client.try_bind("127.0.0.1", 1024), 0);
}

TEST_F(LinuxRules, ResolvingARouteNeedsATimeOut) {
    client.start_resolving("127.0.0.1", service_port);
    client_side.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(errno_of(rdma_resolve_route(client.id, 0)), EINVAL);
    EXPECT_EQ(rdma_resolve_route(client.id, 1), 0);
}

TEST_F(LinuxRules, AFailedAcceptRejectsTheRequest) {
    listener.listen("0.0.0.0", service_port);
    request();
    server->create_qp();
    const std::string words(197, 'x');
    rdma_conn_param parameters = saying(words);
    EXPECT_EQ(errno_of(rdma_accept(server->id, &parameters)), EINVAL);
    EXPECT_EQ(client_side.expect(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(LinuxRules, AnIdWithARouteCannotJoinAGroup) {
    const CmId member(client_side, RDMA_PS_UDP);
    member.resolve("127.0.0.1", service_port);
    SocketAddress group("239.1.2.3", 0);
    EXPECT_EQ(errno_of(rdma_join_multicast(member.id, group.get(), nullptr)), EINVAL);
}

TEST_F(LinuxRules, EachEventIsAnEdgeWhileEarlierOnesLieUnread) {
    const EdgeWatch watch(client_side.descriptor());
    const std::array ids{CmId(client_side), CmId(client_side), CmId(client_side)};
    for (const CmId& id : ids) {
        EXPECT_FALSE(watch.has_edge());
        id.start_resolving("127.0.0.1", service_port);
        EXPECT_TRUE(watch.has_edge(default_limit));
    }
    for (const CmId& id : ids) EXPECT_EQ(client_side.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, id.id);
    EXPECT_FALSE(is_readable(client_side.descriptor()));
}

}  // namespace
}  // namespace softhca::tests
