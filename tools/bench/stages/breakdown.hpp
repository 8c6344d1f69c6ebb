#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/bench/report/report.hpp"
#include "transport/wire/packet.hpp"

// What each stage of a send costs, worked out from the times of workloads that run parts of it.
namespace softhca::bench::stages {

/// A workload's time is this percentile of its batches. A low one leaves out those that were
/// disturbed.
inline constexpr std::size_t quiet_percentile = 5;
/// How far the sum of the stages may be from the whole.
inline constexpr double tolerance = 0.15;

inline constexpr std::array stage_names{"posting", "headers",         "copy",      "ICRC",
                                        "link",    "acknowledgement", "completion"};

constexpr std::uint32_t packets_in(std::uint32_t size) {
    return (size + transport::max_mtu - 1) / transport::max_mtu;
}

/// The nanoseconds for one message in each workload. workloads.hpp describes the workloads.
struct Timings {
    std::uint32_t size = 0;
    double whole = 0;
    double posting = 0;
    double transport_unacknowledged = 0;
    double transport_acknowledged = 0;
    double checksums = 0;
    double checksums_and_copies = 0;
    double frames_in_place = 0;
    double frames_carried = 0;
    double ack_in_place = 0;
    double ack_carried = 0;
    double completion = 0;
};

/// Cycles for one message, at both ends together.
struct Breakdown {
    Breakdown(const Timings& timings, double gigahertz);

    double sum() const;
    /// How far the sum is from the whole, as a fraction of the whole.
    double deviation() const { return sum() / whole - 1; }
    bool adds_up() const;

    double per_packet(double cycles) const { return cycles / packets_in(size); }
    double per_byte(double cycles) const { return cycles / size; }
    double share(double cycles) const { return cycles / whole; }
    /// The speed-up if these cycles cost nothing, by Amdahl's law. Empty if none would be left.
    std::optional<double> largest_gain(double cycles) const;

    std::uint32_t size;
    double whole;
    /// In the order of `stage_names`. Noise can take a difference below zero.
    std::array<double, stage_names.size()> stages;
};

struct Profile {
    Machine machine;
    double gigahertz = 0;
    std::vector<Breakdown> breakdowns;  ///< by size

    std::string heading() const;
};

/// Times every workload at every size. It pins this process to one core, and does not undo that.
Profile measure(const Options& options);

std::string as_table(const Profile& profile);
std::string as_json(const Profile& profile);
std::string as_svg(const Profile& profile);

}  // namespace softhca::bench::stages
