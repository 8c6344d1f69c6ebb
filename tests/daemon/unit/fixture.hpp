#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>

#include "daemon/core/event_loop.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::daemon {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

/// An event loop on a clock that the test advances, and an empty folder.
class ManualLoop : public testing::Test {
protected:
    void advance(Duration time) {
        now += time;
        loop.run_once({});
    }

    Time now{1000s};
    EventLoop loop{device::Clock(&now)};
    tests::ScratchFabric scratch;
    os::Descriptor folder{open(scratch.scratch().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
};

}  // namespace softhca::daemon
