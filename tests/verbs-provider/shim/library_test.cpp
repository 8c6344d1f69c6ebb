#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/verbs-provider/shim/launch.hpp"
#include "verbs-provider/library/calibration.hpp"

namespace softhca::tests {
namespace {

constexpr const char* list_devices = PROGRAMS_DIR "/list-devices";

void expect_one_refusal(const std::string& library, const std::string& cause) {
    const Outcome outcome = launch({"--", list_devices, library});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.output, "softhca: no device, because " + library +
                                  " cannot be calibrated: " + cause +
                                  " (use the libibverbs of rdma-core 39 to 65)\n"
                                  "devices:\ndevices:\n");
}

TEST(Library, LoadedLateItListsTheDevicesInOrder) {
    const Outcome outcome =
        launch({"--address", "127.0.0.5", "--address", "127.0.0.2", "--address", "127.0.0.4",
                "--address", "127.0.0.3", "--", list_devices, "libibverbs.so.1"});
    EXPECT_EQ(outcome.output,
              "devices: softhca0 softhca1 softhca2 softhca3\n"
              "devices: softhca0 softhca1 softhca2 softhca3\n");
}

TEST(Library, WithQpsAsShortAsInRelease39ItIsMeasured) {
    static constexpr std::size_t flag_offset = offsetof(ibv_qp_ex, wr_abort) + sizeof(void*);
    auto entries = library::find_entry_points(dlopen("libibverbs.so.1", RTLD_LAZY));
    entries.qp_to_qp_ex = [](ibv_qp* qp) {
        const std::uint32_t flags = reinterpret_cast<std::uint32_t*>(qp)[flag_offset / 4];
        return (flags & 2) != 0 ? reinterpret_cast<ibv_qp_ex*>(qp) : nullptr;
    };
    EXPECT_EQ(library::calibrate(entries, {}, nullptr).qp_flag_offset, flag_offset);
}

TEST(Library, WithoutThePrivateInterfaceItIsRefused) {
    expect_one_refusal(PROGRAMS_DIR "/unversioned/libibverbs.so.1",
                       "it has no verbs_register_driver of a known version");
}

TEST(Library, WithAnUnknownLayoutItIsRefused) {
    expect_one_refusal(PROGRAMS_DIR "/rearranged/libibverbs.so.1",
                       "its contexts have an unknown layout");
}

}  // namespace
}  // namespace softhca::tests
