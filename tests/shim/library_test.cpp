#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/shim/launch.hpp"

namespace softhca::tests {
namespace {

constexpr const char* list_devices = PROGRAMS_DIR "/list-devices";

void expect_one_refusal(const std::string& library, const std::string& cause) {
    const Outcome outcome = launch({"--", list_devices, library});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.output, "softhca: no device, because " + library +
                                  " cannot be calibrated: " + cause +
                                  " (use the libibverbs of rdma-core 44 to 65)\n"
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
