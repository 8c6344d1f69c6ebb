// Reads a pcapng file, without the code that wrote it.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "tests/support/files.hpp"

namespace softhca::tests {

struct CapturedFrame {
    std::string bytes;  ///< an IP datagram or an ERF record, as far as it was kept
    std::size_t whole_size = 0;
    std::string comment;
    std::uint64_t nanoseconds = 0;
    bool is_inbound = false;

    /// Returns the bytes from the start of the BTH.
    std::uint8_t byte(std::size_t offset) const {
        return bytes.at((bytes.at(0) >> 4 == 4 ? 28 : 48) + offset);
    }
    bool holds(std::string_view words) const { return bytes.find(words) != std::string::npos; }

    bool operator==(const CapturedFrame&) const = default;
};

/// Throws unless the file is one header and whole frames.
inline std::vector<CapturedFrame> frames_in(const std::filesystem::path& path) {
    const std::string file = contents_of(path);
    const auto require = [](bool holds, const char* what) {
        if (!holds) throw std::runtime_error(std::string("the capture has ") + what);
    };
    const auto word = [&](std::size_t at) {
        std::uint32_t value = 0;
        require(at + sizeof value <= file.size(), "a torn block");
        std::memcpy(&value, &file[at], sizeof value);
        return value;
    };
    const auto padded = [](std::size_t size) { return (size + 3) / 4 * 4; };
    require(word(0) == 0x0a0d0d0a && word(8) == 0x1a2b3c4d, "no header");

    std::vector<CapturedFrame> frames;
    for (std::size_t at = word(4); at < file.size(); at += word(at + 4)) {
        const std::size_t length = word(at + 4);
        require(length >= 12 && word(at + length - 4) == length, "a damaged block");
        if (word(at) == 1 && frames.empty()) continue;
        require(word(at) == 6, "a block that is no frame");
        CapturedFrame frame{file.substr(at + 28, word(at + 20)), word(at + 24)};
        frame.nanoseconds = std::uint64_t{word(at + 12)} << 32 | word(at + 16);
        for (std::size_t option = at + 28 + padded(frame.bytes.size()); word(option) != 0;) {
            const auto [code, size] = std::bit_cast<std::array<std::uint16_t, 2>>(word(option));
            if (code == 1) frame.comment = file.substr(option + 4, size);
            if (code == 2) frame.is_inbound = word(option + 4) == 1;
            option += 4 + padded(size);
        }
        frames.push_back(frame);
    }
    return frames;
}

}  // namespace softhca::tests
