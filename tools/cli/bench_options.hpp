#pragma once

#include <array>

// The command describes these, and the benchmark, which is another program, reads them.
namespace softhca::cli {

enum class BenchKey { link, sizes, rounds, time, quick, output, stages };

struct BenchOption {
    BenchKey key;
    const char* name;
    const char* value;  ///< null for a flag; completion reads it as an Offer
    const char* help;
};

inline constexpr std::array bench_options{
    BenchOption{BenchKey::link, "--link", "shm|udp|dpdk,...",
                "The links to measure (default: all)"},
    BenchOption{BenchKey::sizes, "--sizes", "SIZE,...",
                "Message sizes, up to 64M (default: 64,512,4k,64k,1M)"},
    BenchOption{BenchKey::rounds, "--rounds", "N",
                "How many turns each contender gets (default: 5)"},
    BenchOption{BenchKey::time, "--time", "TIME",
                "Of each measurement, from 1ms to 10s (default: 70ms; 180ms with --stages)"},
    BenchOption{BenchKey::quick, "--quick", nullptr,
                "Make the defaults --sizes 64,64k --rounds 1 --time 30ms"},
    BenchOption{BenchKey::output, "--output", "DIR",
                "For softhca-bench.json and .svg, or softhca-stages.* (default: here)"},
    BenchOption{BenchKey::stages, "--stages", nullptr,
                "Measure instead the cycles in each stage of a send"},
};

}  // namespace softhca::cli
