// A program that handles its own page faults gets none from registered memory, as on Linux.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/syscall.h>

#include <algorithm>
#include <optional>

#include "tests/verbs-provider/verbs/mapped_memory.hpp"

namespace softhca::tests {
namespace {

/// In a process of its own, since having opened a userfaultfd changes every later registration.
void expect_registration_to_fault_pages_in(bool opens_device_first) {
    Peer program([&](const SideChannel& test) {
        std::optional<Device> device;
        if (opens_device_first) device.emplace();
        const long faults = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
        test.tell(faults != -1);
        if (faults == -1) return;
        if (!opens_device_first) device.emplace();
        for (const int access : {0, full_access}) {
            const Memory memory = map_private(8 << 20);
            const auto region = register_memory(*device, memory, access);
            std::vector<unsigned char> is_resident(memory.size() / page_bytes);
            must_succeed(mincore(memory.data(), memory.size(), is_resident.data()), "mincore");
            EXPECT_EQ(std::ranges::count(is_resident, 0), 0);
        }
    });
    if (!program.hear<bool>()) GTEST_SKIP() << "this system refuses userfaultfd";
    EXPECT_EQ(program.wait(), 0);
}

TEST(Userfaultfd, OpenedBeforeTheDeviceMakesRegistrationFaultEveryPageIn) {
    expect_registration_to_fault_pages_in(false);
}

TEST(Userfaultfd, OpenedAfterTheDeviceDoesTheSame) {
    expect_registration_to_fault_pages_in(true);
}

}  // namespace
}  // namespace softhca::tests
