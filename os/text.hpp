#pragma once

#include <cstdint>
#include <locale>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>

namespace softhca::os {

struct Hex {
    std::uint64_t value;
    friend std::ostream& operator<<(std::ostream& out, Hex hex) {
        return out << "0x" << std::hex << hex.value << std::dec;
    }
};

/// Joins its arguments as a stream would, whatever locale the host program has chosen.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    (out << ... << parts);
    return out.str();
}

/// Returns text such as "1 QP" or "2 QPs".
inline std::string counted(std::size_t count, std::string_view noun) {
    return text(count, ' ', noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

}  // namespace softhca::os
