#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "os/text.hpp"
#include "tests/dpdk/plugin/rig.hpp"
#include "tests/support/capability.hpp"
#include "tests/support/files.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// What DPDK would change if it were let.
std::string process_state() {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    std::string state = os::text(CPU_COUNT(&cpus), ' ', files.rlim_cur, ' ', optind, ' ');
    for (int number = 1; number <= SIGRTMAX; ++number) {
        struct sigaction action {};
        sigaction(number, nullptr, &action);
        state += action.sa_handler == SIG_DFL ? '-' : 'h';
    }
    return state;
}

TEST_F(Veth, TapPortLeavesTheProcessAsItWas) {
    if (access("/dev/net/tun", W_OK) != 0) GTEST_SKIP() << "there is no /dev/net/tun";
    const ScratchFabric files;
    const Fork process([&] {
        left->move_in();
        setenv("RUNTIME_DIRECTORY", files.scratch().c_str(), 1);
        const rlimit few{500, 1000};
        setrlimit(RLIMIT_NOFILE, &few);
        const std::string before = process_state();
        testing::internal::CaptureStderr();
        Endpoint end("net_tap0,iface=tap", {one});
        EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
        ASSERT_EQ(end.why, "");
        EXPECT_EQ(process_state(), before);
        EXPECT_FALSE(exists(files.scratch() / "dpdk"));

        left->shell("ip address add " + two + "/24 dev tap; bash -c 'echo hello >/dev/udp/" + one +
                    "/4791'");
        EXPECT_TRUE(end.poll_until([&] { return !end.arrivals.empty(); }));

        // No thread of DPDK's takes a signal that the application has blocked.
        sigset_t fatal;
        sigemptyset(&fatal);
        sigaddset(&fatal, SIGTERM);
        pthread_sigmask(SIG_BLOCK, &fatal, nullptr);
        kill(getpid(), SIGTERM);
        EXPECT_EQ(sigwaitinfo(&fatal, nullptr), SIGTERM);
    });
}

// The build passes over a driver that pkg-config does not name, so a renamed one would be lost.
TEST(DpdkPlugIn, HasTheDocumentedDriversAndNoneThatLoadsLibibverbs) {
    const std::string plugin = contents_of(SOFTHCA_LIB_DIR "/libsofthca-dpdk.so");
    const auto has = [&](const char* driver) {
        return plugin.find(os::text("net_", driver, '\0')) != std::string::npos;
    };
    for (const char* driver :
         {"af_packet", "af_xdp", "netvsc", "memif", "null", "ring", "tap", "virtio_user", "bnxt",
          "e1000_em", "ena", "i40e", "iavf", "ice", "igc", "ixgbe", "virtio", "vmxnet3"}) {
        EXPECT_TRUE(has(driver)) << driver;
    }
    EXPECT_TRUE(has("gve") || DPDK_LACKS_GVE);
    EXPECT_EQ(plugin.find("libibverbs.so"), std::string::npos);
}

std::string refusal(const std::string& device, const std::string& eal_arguments = "") {
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const Endpoint end(device, {one}, eal_arguments);
    const std::string printed =
        testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr();
    EXPECT_EQ(printed, "");
    EXPECT_FALSE(end.port);
    return end.why;
}

TEST(DpdkRefusal, NamesWhatIsWrongWithTheDevice) {
    const Fork process([] {
        EXPECT_THAT(refusal("net_bogus0"),
                    AllOf(HasSubstr("net_bogus0: unknown driver"), HasSubstr("net_memif0")));
        EXPECT_THAT(refusal("net_af_packet0"), HasSubstr("iface="));
        EXPECT_THAT(refusal("net_af_packet0,iface=nonesuch0"),
                    HasSubstr("no interface 'nonesuch0'"));
        EXPECT_THAT(refusal("net_memif0,rolle=server"), HasSubstr("not understand 'rolle=server'"));
        EXPECT_THAT(refusal("net_memif0,role=boss"), HasSubstr("role=server"));
        EXPECT_THAT(refusal("net_memif0,mtu=big"), HasSubstr("positive number"));
        EXPECT_THAT(refusal("net_memif0,rsize=99"), HasSubstr("Invalid ring size"));
        EXPECT_THAT(refusal("net_null0,idle=spin"), HasSubstr("takes poll or sleep"));
        EXPECT_THAT(refusal("00000000-0000-0000-0000-000000000001"),
                    HasSubstr("no such VMBus device"));
        EXPECT_THAT(refusal("net_null0,vlan=4095"), HasSubstr("from 1 to 4094"));
        EXPECT_THAT(refusal("net_null0,gateway=router"), HasSubstr("takes an IP address"));
        EXPECT_THAT(refusal("net_null0,gateway=" + two), HasSubstr("needs a prefix length"));

        const Endpoint first("net_null0", {one});
        EXPECT_THAT(refusal("net_null0"), HasSubstr("open already"));
        const Fork child([] { EXPECT_THAT(refusal("net_null1"), HasSubstr("forked")); });
    });
}

TEST(DpdkRefusal, SecondMemifServerCanStillBecomeAClient) {
    const Cue listening, done;
    const Fork server([&] {
        const Endpoint end(memif_device("server"), {one});
        listening.give();
        done.wait();
    });
    const Fork second([&] {
        ASSERT_TRUE(listening.wait());
        EXPECT_THAT(refusal(memif_device("server")), HasSubstr("take role=client"));
        EXPECT_EQ(Endpoint(memif_device("client"), {two}).why, "");
        done.give();
    });
}

TEST(DpdkRefusal, BadEalArgumentNeitherPrintsNorExits) {
    for (const char* arguments : {"--bogus", "--help", "-h", "stray", "-m", "--iova-mode=no"}) {
        const Fork process([&] {
            EXPECT_THAT(refusal("net_null0", arguments),
                        HasSubstr(os::text("refuses --eal '", arguments)));
        });
    }
}

TEST_F(Veth, TapPortCarriesJumboFramesOrRefusesThem) {
    if (access("/dev/net/tun", W_OK) != 0) GTEST_SKIP() << "there is no /dev/net/tun";
    const Fork process([&] {
        left->move_in();
        const std::string device = "net_tap0,iface=tap,mtu=9000";
        if (DPDK_LIMITS_TAP) {
            EXPECT_THAT(refusal(device), HasSubstr("lower mtu="));
            return;
        }
        Endpoint end(device, {one});
        ASSERT_EQ(end.why, "");
        left->shell("ip address add " + two + "/24 dev tap");
        EXPECT_THAT(end.serve({"ping", "-c1", "-Mdo", "-s4156", one}), HasSubstr(" 1 received"));
    });
}

TEST_F(Veth, TapPortFollowsItsInterface) {
    if (access("/dev/net/tun", W_OK) != 0) GTEST_SKIP() << "there is no /dev/net/tun";
    const Fork process([&] {
        left->move_in();
        const Endpoint end("net_tap0,iface=tap,mtu=1400", {one});
        ASSERT_EQ(end.why, "");
        EXPECT_THAT(left->shell("ip link show tap"), HasSubstr("mtu 1400"));
        EXPECT_TRUE(eventually([&] { return end.port->is_up(); }));
        left->shell("ip link set tap down");
        EXPECT_FALSE(end.port->is_up());
    });
}

/// What sysfs would show of an e1000 at 03:00.0, for this process alone.
std::filesystem::path pretend_nic(const ScratchFabric& files, const std::string& driver) {
    setenv("SYSFS_PCI_DEVICES", files.scratch().c_str(), 1);
    auto folder = files.scratch() / "0000:03:00.0";
    remove_all(folder);
    create_directory(folder);
    if (!driver.empty()) std::filesystem::create_symlink("drivers/" + driver, folder / "driver");
    std::ofstream(folder / "vendor") << "0x8086\n";
    std::ofstream(folder / "device") << "0x100e\n";
    for (const char* name : {"subsystem_vendor", "subsystem_device", "class"}) {
        std::ofstream(folder / name) << "0x0\n";
    }
    std::ofstream resources(folder / "resource");
    for (int bar = 0; bar < 6; ++bar) resources << "0x0 0x0 0x0\n";
    return folder;
}

TEST(DpdkRefusal, PciDeviceMustExistBeBoundAndBeWithinReach) {
    const ScratchFabric files;
    const Fork process([&] {
        pretend_nic(files, "");
        EXPECT_THAT(refusal("04:00.0"), HasSubstr("no such PCI device"));
        EXPECT_THAT(refusal("03:00.0"), HasSubstr("bound to no driver"));
        pretend_nic(files, "e1000e");
        EXPECT_THAT(refusal("03:00.0"),
                    AllOf(HasSubstr("bound to e1000e"), HasSubstr("--bind vfio-pci 0000:03:00.0")));
        std::ofstream(pretend_nic(files, "mlx5_core") / "vendor") << "0x15b3\n";
        EXPECT_THAT(refusal("03:00.0"), AllOf(HasSubstr("ConnectX"), HasSubstr("--link udp"),
                                              testing::Not(HasSubstr("vfio-pci"))));

        std::filesystem::create_symlink("99999", pretend_nic(files, "vfio-pci") / "iommu_group");
        EXPECT_THAT(refusal("03:00.0"), HasSubstr("--device /dev/vfio/99999"));
        create_directories(pretend_nic(files, "uio_pci_generic") / "uio" / "uio99999");
        EXPECT_THAT(refusal("03:00.0"), HasSubstr("--device /dev/uio99999"));

        pretend_nic(files, "uio_pci_generic");
        drop_capability(CAP_SYS_ADMIN);
        EXPECT_THAT(refusal("03:00.0"), HasSubstr("take CAP_SYS_ADMIN"));
    });
}

TEST(DpdkRefusal, NicWithoutADriverIsPointedToAfXdp) {
    const ScratchFabric files;
    const Fork process([&] {
        std::ofstream(pretend_nic(files, "vfio-pci") / "vendor") << "0x1234\n";
        EXPECT_THAT(refusal("03:00.0", "--no-huge --iova-mode=va"),
                    HasSubstr("net_af_xdp0,iface="));
    });
}

TEST(DpdkRefusal, PciDeviceNeedsHugePages) {
    if (run({"sh", "-c", "grep -qv '^0$' /sys/kernel/mm/hugepages/*/nr_*hugepages"}).status == 0) {
        GTEST_SKIP() << "this machine has huge pages";
    }
    const ScratchFabric files;
    const Fork process([&] {
        pretend_nic(files, "vfio-pci");
        EXPECT_THAT(refusal("03:00.0"), HasSubstr("needs huge pages"));
    });
}

TEST_F(Veth, AfPacketNamesWhatItLacks) {
    const Fork process([&] {
        left->move_in();
        EXPECT_THAT(refusal("net_af_packet0,iface=lo"), HasSubstr("not an Ethernet interface"));
        EXPECT_THAT(refusal(wire + ",framesz=3000,blocksz=4096"), HasSubstr("divide blocksz"));
        left->shell("ip link set wire down");
        EXPECT_THAT(refusal(wire), HasSubstr("ip link set wire up"));
        left->shell("ip link set wire up");

        drop_capability(CAP_IPC_LOCK);
        EXPECT_EQ(Endpoint(wire, {one}).why, "");
        drop_capability(CAP_NET_ADMIN);
        EXPECT_THAT(refusal(wire), HasSubstr("CAP_NET_ADMIN"));
        drop_capability(CAP_NET_RAW);
        EXPECT_THAT(refusal(wire), AllOf(HasSubstr("packet socket"), HasSubstr("CAP_NET_RAW")));
    });
}

}  // namespace
}  // namespace softhca::tests
