// What a NIC's driver expects of its application. A tap stands in for the NIC, and the tests make
// the calls into DPDK that the driver would make.

#include <dlfcn.h>
#include <unistd.h>

#include <array>

#include "os/error.hpp"
#include "tests/dpdk/plugin/rig.hpp"

namespace softhca::tests {
namespace {

using testing::HasSubstr;

/// The plug-in does not export its DPDK, so the address comes from its symbol table.
template <typename Symbol>
Symbol* find_in_dpdk(const std::string& name) {
    const char* const path = SOFTHCA_LIB_DIR "/libsofthca-dpdk.so";
    Dl_info plug_in{};
    dladdr(dlsym(dlopen(path, RTLD_NOW), "softhca_open_port"), &plug_in);
    const Outcome found = run({"sh", "-c", R"(nm -p "$0" | grep " $1$")", path, name});
    if (found.status != 0) throw os::Error(ENOENT, name, " is missing: ", found.output);
    return reinterpret_cast<Symbol*>(static_cast<char*>(plug_in.dli_fbase) +
                                     std::stoul(found.output, nullptr, 16));
}

class TapAsNic : public Veth {
protected:
    void SetUp() override {
        if (access("/dev/net/tun", W_OK) != 0) GTEST_SKIP() << "there is no /dev/net/tun";
        Veth::SetUp();
    }

    /// Whether a datagram from the kernel wakes the port's owner, and then arrives.
    bool hears_kernel(Endpoint& end) const {
        left->shell("ip address replace " + two + "/24 dev tap; ip neighbour flush dev tap");
        const Process sender({"bash", "-c", "echo hello >/dev/udp/" + one + "/4791"});
        return end.sleep_until([&] { return !std::exchange(end.arrivals, {}).empty(); });
    }
};

TEST_F(TapAsNic, ResetTakesThePortDownAndBringsItBackAsItWas) {
    const Fork process([&] {
        left->move_in();
        Endpoint end("net_tap0,iface=tap,mtu=1400", {one});
        ASSERT_EQ(end.why, "");
        ASSERT_TRUE(eventually([&] { return end.port->is_up(); }));
        ASSERT_TRUE(hears_kernel(end));
        const int interrupt = end.port->descriptor();

        constexpr int reset_event = 3;  // RTE_ETH_EVENT_INTR_RESET
        find_in_dpdk<int(void*, int, void*)>("rte_eth_dev_callback_process")(
            find_in_dpdk<void>("rte_eth_devices"), reset_event, nullptr);
        testing::internal::CaptureStderr();
        EXPECT_FALSE(end.port->is_up());
        EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("asked for a reset"));
        left->shell("ip link set tap mtu 1000 down");

        EXPECT_TRUE(eventually([&] { return end.port->is_up(); }));
        EXPECT_THAT(left->shell("ip link show tap"), HasSubstr("mtu 1400"));
        EXPECT_EQ(end.port->descriptor(), interrupt);
        EXPECT_TRUE(hears_kernel(end));
    });
}

TEST(DpdkTimers, RunThoughTheThreadThatStartedThemHasGone) {
    const Fork process([] {
        const Endpoint end("net_null0", {one});
        ASSERT_EQ(end.why, "");
        using Callback = void(void* timer, void* argument);
        alignas(64) std::array<char, 256> timer{};
        bool has_run = false;
        constexpr int once = 0, main_lcore = 0;
        ASSERT_EQ(find_in_dpdk<int()>("rte_timer_subsystem_init")(), 0);
        find_in_dpdk<int(void*, std::uint64_t, int, unsigned, Callback*, void*)>("rte_timer_reset")(
            timer.data(), 1, once, main_lcore,
            [](void*, void* flag) { *static_cast<bool*>(flag) = true; }, &has_run);
        EXPECT_TRUE(eventually([&] { return end.port->is_up() && has_run; }));
    });
}

TEST_F(TapAsNic, FrameBehindManyForOthersIsNotLeftWaitingForAnInterrupt) {
    const Fork process([&] {
        left->move_in();
        Endpoint end("net_tap0,iface=tap", {one});
        ASSERT_TRUE(hears_kernel(end));
        left->shell(os::text("ip neighbour add ", nobody, " lladdr 02:00:00:00:00:09 dev tap\n",
                             "bash -c 'for i in {1..200}; do echo >/dev/udp/", nobody,
                             "/4791; done; echo hello >/dev/udp/", one, "/4791'"));
        std::array<transport::Bytes, 32> frames;
        EXPECT_EQ(end.port->receive(frames), 1U);
    });
}

}  // namespace
}  // namespace softhca::tests
