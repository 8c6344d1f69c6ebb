#include "tools/cli/explore/test_command.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <set>

#include "fabric/config/quantity.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/options.hpp"

namespace softhca::cli::explore {
namespace {

/// The words that give `value` to the option.
std::vector<std::string> words_of(const Option& option, const std::string& value) {
    if (option.value != nullptr) return {option.name, value};
    const bool is_plain = option.implied_value == nullptr || value == option.implied_value;
    return {is_plain ? option.name : os::text(option.name, '=', value)};
}

/// Strict mode is on, unless the user has said otherwise.
std::string strict_option() {
    const char* value = std::getenv("SOFTHCA_STRICT");
    const bool is_plain = value == nullptr || *value == '\0' || value == std::string_view("1");
    return is_plain ? "--strict" : os::text("--strict=", value);
}

std::string quoted_if_needed(const std::string& word) {
    constexpr std::string_view harmless =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
    if (!word.empty() && word.find_first_not_of(harmless) == std::string::npos) return word;
    if (printable(word) == backslashed(word, "\\")) return shell_quoted(word);

    // Only this form of quoting keeps a word with control characters on one line.
    std::string escaped;
    for (const char byte : word) {
        if (byte == '\n') {
            escaped += "\\n";
        } else if (byte < ' ' || byte > '~' || byte == '\'' || byte == '\\') {
            escaped += fmt::format("\\{:03o}", static_cast<std::uint8_t>(byte));
        } else {
            escaped += byte;
        }
    }
    return "$'" + escaped + "'";
}

}  // namespace

TestCommand::TestCommand(const Invocation& invocation, const fabric::Settings& settings)
    : seed_(settings.seed.value_or(std::random_device()())),
      strict_(strict_option()),
      faults_(settings.fault_specs),
      has_traffic_demand_(settings.required_traffic.has_value()),
      program_(invocation.program) {
    const std::set<std::string_view> set_for_each_run{"--fabric", "--fault",   "--seed",
                                                      "--strict", "--timeout", "--catch-crashes"};
    for (const Option& option : options) {
        const auto given = invocation.variables.find(option.variable);
        if (given == invocation.variables.end() || set_for_each_run.contains(option.name)) continue;
        std::ranges::copy(words_of(option, given->second), std::back_inserter(options_));
    }
}

std::vector<std::string> TestCommand::words_for(const Trial& trial) const {
    std::vector<std::string> words{program_invocation_name, "test"};
    words.insert(words.end(), options_.begin(), options_.end());
    words.insert(words.end(),
                 {trial.allows_strict ? strict_ : "--strict=no", "--catch-crashes", "--timeout",
                  fabric::spell_time(trial.timeout), "--seed", std::to_string(seed_)});
    if (trial.requires_traffic && !has_traffic_demand_) words.emplace_back("--require-traffic");
    for (const std::string& fault : {faults_, trial.fault}) {
        if (!fault.empty()) words.insert(words.end(), {"--fault", fault});
    }
    words.emplace_back("--");
    words.insert(words.end(), program_.begin(), program_.end());
    return words;
}

std::string command_line_of(const std::vector<std::string>& words) {
    std::string line;
    for (const std::string& word : words)
        line += (line.empty() ? "" : " ") + quoted_if_needed(word);
    return line;
}

}  // namespace softhca::cli::explore
