#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "tools/cli/help/outline.hpp"

namespace softhca::cli {

enum class Verb {
    run,
    test,
    env,
    up,
    down,
    fault,
    stats,
    top,
    map,
    doctor,
    self_test,
    bench,
    study,
    completion,
    man_page
};

enum class Format { text, json, prometheus, dot };

struct Invocation {
    Verb verb = Verb::run;
    std::map<std::string, std::string> variables;  ///< for the options that were given
    std::vector<std::string> program;  ///< with its arguments; or those of `bench` or `fault`
    bool foreground = false;
    Format format = Format::text;
    std::string interval = "1s";
    bool watch = false;
    std::vector<std::string> targets;  ///< of `map`
    std::vector<std::string> sources;
    std::string study_file;
    std::string output = ".";
    std::string shell;
};

/// What to do; or an exit status, once help, the version or a complaint has been printed.
std::variant<Invocation, int> parse_command_line(std::vector<std::string> words);

/// What parse_command_line() accepts, less the hidden verbs.
Outline outline();

}  // namespace softhca::cli
