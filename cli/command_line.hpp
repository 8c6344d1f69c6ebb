#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace softhca::cli {

/// The exit status after a wrong option, or anything else that stops softhca itself.
inline constexpr int status_refused = 2;

enum class Verb { run, env, up, down, bench };

struct Invocation {
    Verb verb = Verb::run;
    std::map<std::string, std::string> variables;  ///< for the options that were given
    std::vector<std::string> program;              ///< with its arguments; or those of `bench`
    bool foreground = false;
};

/// What to do; or an exit status, once help, the version or a complaint has been printed.
std::variant<Invocation, int> parse_command_line(std::vector<std::string> words);

}  // namespace softhca::cli
