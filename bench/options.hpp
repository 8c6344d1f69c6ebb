#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "bench/job.hpp"

namespace softhca::bench {

struct Options {
    std::set<Link> links{Link::shm, Link::udp, Link::dpdk};
    std::set<std::uint32_t> sizes{64, 512, 4 << 10, 64 << 10, 1 << 20};
    std::uint32_t rounds = 5;
    Duration time = std::chrono::milliseconds(70);  ///< of one measurement
    std::filesystem::path output = ".";
    bool wants_help = false;
};

inline constexpr std::string_view usage =
    R"(Measure softhca's links beside TCP and their bare carriers
Usage: softhca bench [OPTIONS]

Options:
  -h,--help                 Print this help message and exit
  --link LINK,...           Any of shm, udp and dpdk (default: all)
  --sizes SIZE,...          Message sizes, up to 64M (default: 64,512,4k,64k,1M)
  --rounds N                How many turns each contender gets (default: 5)
  --time TIME               Of each measurement, from 1ms to 10s (default: 70ms)
  --quick                   Make the defaults --sizes 64,64k --rounds 1 --time 30ms
  --output DIR              For softhca-bench.json and softhca-bench.svg (default: .)

The default run takes about a minute.
Example: softhca bench --link shm --sizes 64,4k,1M
)";

/// Throws an os::Error that names the option, the value and the choices.
Options parse_options(std::span<const std::string> words);

/// "64 B", "4 KiB" or "1 MiB": in the largest unit that leaves a whole number.
std::string size_text(std::uint32_t bytes);

}  // namespace softhca::bench
