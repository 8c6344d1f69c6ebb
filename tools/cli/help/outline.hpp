#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace softhca::cli {

inline constexpr std::string_view program_operands = "[--] PROGRAM [ARG]...";

/// The command's verbs and options as plain data, for the man page and for completion.
struct Outline {
    struct Option {
        std::string name;   ///< with its two dashes
        std::string value;  ///< a synopsis; empty for a flag
        std::string help;
        std::string variable;  ///< empty if it has none

        bool operator==(const Option&) const = default;
    };

    struct Verb {
        std::string name;
        std::string help;
        std::string operands;  ///< a synopsis
        std::string operands_help;
        std::vector<Option> options;

        bool takes_program() const { return operands == program_operands; }
    };

    Verb command;  ///< itself, with the options that need no verb
    std::vector<Verb> verbs;

    std::string verb_names(std::string_view separator) const;
};

/// What completion can offer for a synopsis such as "NAME|DIR|new" or "shm|dpdk:DEVICE". Of each
/// alternative, a start in lower case or digits stands for itself, and FILE and DIR for paths.
struct Offer {
    explicit Offer(std::string_view synopsis);

    std::string words;  ///< with spaces between them; one that ends in a colon is only a beginning
    bool has_files = false;
    bool has_folders = false;
};

}  // namespace softhca::cli
