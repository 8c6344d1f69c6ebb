#include "os/descriptor.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <thread>
#include <vector>

#include "tests/support/descriptor_limit.hpp"

namespace softhca::os {
namespace {

/// Leaves the process room for three descriptors.
class RoomForDescriptors : public tests::DescriptorLimit {
protected:
    RoomForDescriptors() { getrlimit(RLIMIT_NOFILE, &before_); }
    ~RoomForDescriptors() override { setrlimit(RLIMIT_NOFILE, &before_); }

    void SetUp() override {
        DescriptorLimit::SetUp();
        if (IsSkipped()) return;
        const rlimit low{64, before_.rlim_max};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
        while (Descriptor copy = file.duplicate()) taken_.push_back(std::move(copy));
        taken_.resize(taken_.size() - 3);
    }

    const Descriptor file{open("/dev/null", O_RDONLY | O_CLOEXEC)};

private:
    rlimit before_{};
    std::vector<Descriptor> taken_;
};

TEST_F(RoomForDescriptors, IsCountedExactly) {
    EXPECT_TRUE(has_room_for_descriptors(3, file));
    EXPECT_FALSE(has_room_for_descriptors(4, file));
}

TEST_F(RoomForDescriptors, IsNotOverstatedWhileAnotherThreadOpensAndClosesOne) {
    const std::jthread other([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) file.duplicate();
    });
    for (int round = 0; round < 20'000; ++round) ASSERT_FALSE(has_room_for_descriptors(4, file));
}

}  // namespace
}  // namespace softhca::os
