// What the product's binaries ask of the system that they run on, and what they show to a program.
#include <features.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <iterator>
#include <sstream>

#include "tests/support/process.hpp"

namespace softhca::tests {
namespace {

using ::testing::AnyOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::StartsWith;

constexpr const char* provider = SOFTHCA_LIB_DIR "/libsofthca-verbs.so";
constexpr const char* bench = SOFTHCA_LIB_DIR "/softhca-bench";
constexpr std::array core{SOFTHCA_COMMAND,
                          SOFTHCA_LIB_DIR "/softhca-daemon",
                          SOFTHCA_LIB_DIR "/bin/rdma",
                          SOFTHCA_LIB_DIR "/libsofthca-shim.so",
                          provider,
                          bench};

std::vector<std::string> words_from(const Command& command) {
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    std::istringstream text(outcome.output);
    return {std::istream_iterator<std::string>(text), {}};
}

std::vector<std::string> libraries_needed_by(const char* binary) {
    const auto words = words_from({"objdump", "--private-headers", binary});
    std::vector<std::string> libraries;
    for (std::size_t index = 1; index < words.size(); ++index) {
        if (words[index - 1] == "NEEDED") libraries.push_back(words[index]);
    }
    return libraries;
}

/// Each as NAME@VERSION.
std::vector<std::string> dynamic_symbols(const char* binary, const char* selection) {
    return words_from({"nm", "--dynamic", "--just-symbols", selection, binary});
}

TEST(Linking, TheCoreNeedsNoLibraryButGlibc) {
    for (const char* binary : core) {
        auto libraries = libraries_needed_by(binary);
        if (binary == bench) std::erase(libraries, "libibverbs.so.1");
        EXPECT_THAT(libraries, Contains("libc.so.6")) << binary;
        EXPECT_THAT(libraries, Each(AnyOf("libc.so.6", "libm.so.6", StartsWith("ld-linux"))))
            << binary;
    }
}

TEST(Linking, TheCoreNeedsNoSymbolNewerThanUbuntu2204Has) {
    if (__GLIBC_PREREQ(2, 38)) GTEST_SKIP() << "from 2.38, glibc's headers ask for a newer strtol";
    for (const char* binary : core) {
        const auto symbols = dynamic_symbols(binary, "--undefined-only");
        EXPECT_THAT(symbols, Contains(::testing::HasSubstr("@GLIBC_"))) << binary;
        for (const std::string& symbol : symbols) {
            const char* version = std::strstr(symbol.c_str(), "@GLIBC_");
            if (version == nullptr) continue;
            EXPECT_LE(strverscmp(version, "@GLIBC_2.35"), 0) << binary << " needs " << symbol;
        }
    }
}

TEST(Linking, TheProviderExportsOneSymbol) {
    EXPECT_THAT(dynamic_symbols(provider, "--defined-only"), ElementsAre("softhca_provider_hooks"));
}

}  // namespace
}  // namespace softhca::tests
