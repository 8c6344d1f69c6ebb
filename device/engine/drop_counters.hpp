#pragma once

#include <atomic>
#include <cstdint>

namespace softhca::device {

struct DropCounters {
    std::atomic<std::uint64_t> malformed = 0;
    std::atomic<std::uint64_t> bad_icrc = 0;
    std::atomic<std::uint64_t> stray = 0;   ///< sound, but for no QP that would have it
    std::atomic<std::uint64_t> unsent = 0;  ///< datagrams for a process that has stopped reading
};

}  // namespace softhca::device
