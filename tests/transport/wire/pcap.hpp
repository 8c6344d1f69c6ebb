#pragma once

#include <boost/endian/conversion.hpp>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <vector>

namespace softhca::tests {

/// The Ethernet frames of a classic little-endian pcap file. Throws if it is anything else.
inline std::vector<std::vector<std::uint8_t>> read_pcap(const std::filesystem::path& path) {
    constexpr std::size_t file_header_size = 24;
    constexpr std::size_t record_header_size = 16;
    constexpr std::uint32_t magic = 0xa1b2c3d4;
    constexpr std::uint32_t link_type_ethernet = 1;

    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot open " + path.string());
    const std::vector<std::uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    const auto part = [&](std::size_t offset, std::size_t size) {
        if (offset + size > bytes.size()) throw std::runtime_error(path.string() + " is cut short");
        return bytes.data() + offset;
    };
    const auto word = [&](std::size_t at) { return boost::endian::load_little_u32(part(at, 4)); };
    if (word(0) != magic || word(20) != link_type_ethernet) {
        throw std::runtime_error(path.string() + " is not a little-endian pcap file of Ethernet");
    }

    std::vector<std::vector<std::uint8_t>> frames;
    for (std::size_t at = file_header_size; at < bytes.size();) {
        const std::size_t size = word(at + 8);
        const std::uint8_t* frame = part(at + record_header_size, size);
        frames.emplace_back(frame, frame + size);
        at += record_header_size + size;
    }
    return frames;
}

}  // namespace softhca::tests
