#include "device/random.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "os/error.hpp"

namespace softhca::device {
namespace {

constinit std::array<std::atomic<std::uint32_t>, 64> random_pool;  ///< 0 marks a used number
constinit std::atomic<unsigned> random_draws = 0;

}  // namespace

std::uint32_t kernel_random() {
    for (;;) {
        if (const std::uint32_t number =
                random_pool[random_draws++ % random_pool.size()].exchange(0))
            return number;
        std::array<std::uint32_t, random_pool.size()> fresh{};
        os::check(getentropy(fresh.data(), sizeof fresh), "cannot get random numbers");
        for (std::size_t i = 0; i < fresh.size(); ++i)
            random_pool[i].store(fresh[i], std::memory_order_relaxed);
    }
}

void discard_random_pool() {
    std::ranges::fill(random_pool, 0U);
}

}  // namespace softhca::device
