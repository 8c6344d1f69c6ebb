#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "os/error.hpp"
#include "transport/bottleneck.hpp"
#include "transport/time.hpp"

// Numbers with units, in any letter case and with blanks before the unit. Each read_ function
// throws an os::Error that says what to write instead. The text from a spell_ function reads back
// as the same value.
namespace softhca::fabric {

/// 1%, 0.01 or 1e-2
double read_chance(std::string_view text);
std::string spell_chance(double chance);

/// 50us, 50µs, 2 ms, 1.5s or 1min, up to an hour
transport::Duration read_time(std::string_view text);
/// The same, for a time of up to a week.
transport::Duration read_long_time(std::string_view text);
std::string spell_time(transport::Duration time);

/// 4096, 4k, 4KiB or 1.5M, in powers of 1024; but kB, MB and GB are powers of 1000
std::uint64_t read_size(std::string_view text);
std::string spell_size(std::uint64_t bytes);

/// 1Gb/s, 100 Mbit/s, 40Gbps or 125MB/s, in bits a second. Only `b` and `B` differ by their case.
double read_rate(std::string_view text);
std::string spell_rate(double rate);

/// LEAST[..MOST[@CHANCE]], such as 5kB..200kB@1%
transport::Marking read_marking(std::string_view text);
std::string spell_marking(const transport::Marking& marking);

/// 17 or 0x11
std::uint64_t read_count(std::string_view text, std::uint64_t least = 0,
                         std::uint64_t most = ~std::uint64_t{0});

/// Whether one of the readers above accepts the text.
bool reads(const auto& reader, std::string_view text) try {
    reader(text);
    return true;
} catch (const os::Error&) {
    return false;
}

}  // namespace softhca::fabric
