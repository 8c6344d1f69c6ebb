#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "daemon/core/event_loop.hpp"
#include "os/descriptor.hpp"

namespace softhca::fabric::cm {

/// Tells a daemon how many clients its predecessor left behind, so that it can wait for them.
class RollCall {
public:
    /// If any are missing, calls `over` once they are all back, or have had their time.
    RollCall(EventLoop& loop, const os::Descriptor& folder, std::function<void()> over);

    bool is_over() const { return missing_ == 0; }
    void count_returned();
    /// Leaves word for the next daemon.
    void set_present(std::size_t clients);

private:
    void set_missing(std::uint32_t clients);

    os::Descriptor file_;
    std::function<void()> over_;
    std::uint32_t missing_ = 0;
    std::uint32_t present_ = 0;
};

}  // namespace softhca::fabric::cm
