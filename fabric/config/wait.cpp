#include "fabric/config/wait.hpp"

#include <istream>

namespace softhca::fabric {

std::string encode_waits(std::span<const Wait> waits) {
    std::string bytes;
    for (const Wait& wait : waits) bytes += static_cast<char>(wait.kind) + wait.text + '\0';
    return bytes;
}

std::vector<Wait> decode_waits(std::istream& bytes) {
    std::vector<Wait> waits;
    for (char kind = 0; bytes.get(kind);) {
        waits.push_back({.kind = static_cast<Wait::Kind>(kind)});
        std::getline(bytes, waits.back().text, '\0');
    }
    return waits;
}

}  // namespace softhca::fabric
