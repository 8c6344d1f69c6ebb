#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <string>

#include "tools/bench/plan/job.hpp"

namespace softhca::bench {

struct Options {
    std::set<Link> links{Link::shm, Link::udp, Link::dpdk};
    std::set<std::uint32_t> sizes{64, 512, 4 << 10, 64 << 10, 1 << 20};
    std::uint32_t rounds = 5;
    Duration time = std::chrono::milliseconds(70);  ///< of one measurement
    std::filesystem::path output = ".";
    bool wants_stages = false;
};

/// Throws an os::Error that names the option, the value and the choices.
Options parse_options(std::span<const std::string> words);

/// Returns a size in the largest unit that leaves a whole number, such as "64 B" or "4 KiB".
std::string size_text(std::uint32_t bytes);

}  // namespace softhca::bench
