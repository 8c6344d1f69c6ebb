#pragma once

#include <array>
#include <cstdint>

#include "transport/wire/frame.hpp"

namespace softhca::device {

/// Room for a frame of any size.
struct alignas(64) FrameSlot {
    std::array<std::uint8_t, transport::max_frame_size> bytes;
};

}  // namespace softhca::device
