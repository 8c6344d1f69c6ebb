#pragma once

#include <chrono>
#include <cstddef>

// These limits keep a study to minutes, and within a laptop's memory. docs/studies.md states them.
namespace softhca::study::limits {

inline constexpr std::size_t file_size = 64 * 1024;
inline constexpr int hosts = 64;
inline constexpr std::size_t connections = 256;
inline constexpr int depth = 1024;
inline constexpr std::size_t runs = 64;
inline constexpr std::chrono::seconds duration{60};
/// The most frames that the senders' links could carry in all runs. A possible time-out counts as
/// one.
inline constexpr double frames = 100e6;
/// The most bytes that the links and the queues could hold.
inline constexpr double bytes_in_flight = 1 << 30;

}  // namespace softhca::study::limits
