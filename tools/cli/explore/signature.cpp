#include "tools/cli/explore/signature.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "fabric/config/tokens.hpp"

namespace softhca::cli::explore {
namespace {

constexpr std::string_view before_pid = " (process ";

/// A frame shows its module unless it has the absolute path of a source file. Distributions build
/// their libraries with relative paths.
bool is_of_library(std::string_view frame) {
    constexpr auto marks = std::to_array<std::string_view>(
        {"/libc.so", "/libstdc++.so", "/libgcc_s.so", "/libibverbs.so", "/librdmacm.so",
         "/libasan.so", "/libtsan.so", "/libsofthca", " /usr/include/"});
    return std::ranges::any_of(
        marks, [&](std::string_view mark) { return frame.find(mark) != std::string_view::npos; });
}

}  // namespace

std::string name_in(const fabric::TestFinding& finding) {
    return finding.process.substr(0, finding.process.rfind(before_pid));
}

std::string pid_in(const fabric::TestFinding& finding) {
    const std::string rest = finding.process.substr(name_in(finding).size());
    return rest.empty() ? "" : rest.substr(before_pid.size(), rest.size() - before_pid.size() - 1);
}

std::string_view place_in(const fabric::TestFinding& finding) {
    std::string_view innermost;
    for (const std::string_view line : fabric::tokens::split(finding.text, "\n")) {
        if (!line.starts_with('#')) continue;
        const std::string_view frame = line.substr(std::min(line.find(' '), line.size()));
        if (!is_of_library(frame)) return frame;
        if (innermost.empty()) innermost = frame;
    }
    return innermost;
}

std::string without_numbers(std::string_view text) {
    std::string rest;
    bool is_in_number = false;
    for (const unsigned char letter : text) {
        const bool continues_number = is_in_number && (letter == 'x' || std::isxdigit(letter) != 0);
        is_in_number = continues_number || std::isdigit(letter) != 0;
        if (!is_in_number) rest += static_cast<char>(letter);
    }
    return rest;
}

}  // namespace softhca::cli::explore
