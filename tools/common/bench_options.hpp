#pragma once

#include <array>

// The options of `softhca bench`. The command prints their help, and the separate benchmark program
// parses them.
namespace softhca::common {

struct BenchOption {
    const char* name;
    const char* value;  ///< the value's synopsis, or null for a flag
    const char* help;
};

inline constexpr auto bench_options = std::to_array<BenchOption>({
    {"--link", "shm|udp|dpdk,...", "The links to measure (default: all)"},
    {"--sizes", "SIZE,...", "Message sizes, up to 64M (default: 64,512,4k,64k,1M)"},
    {"--rounds", "N", "How many times each measurement is made (default: 5)"},
    {"--time", "TIME",
     "The length of each measurement, from 1ms to 10s (default: 70ms; 180ms with --stages)"},
    {"--quick", nullptr, "Change the defaults to --sizes 64,64k --rounds 1 --time 30ms"},
    {"--output", "DIR", "The folder for the JSON and SVG files (default: the current one)"},
    {"--stages", nullptr, "Measure the CPU cycles in each stage of a send instead"},
});

}  // namespace softhca::common
