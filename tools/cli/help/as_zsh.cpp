#include <fmt/format.h>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/help/formats.hpp"
#include "tools/cli/run/environment.hpp"

namespace softhca::cli {
namespace {

constexpr std::string_view zsh_script = R"zsh(#compdef softhca
# Completion of softhca for zsh, from `softhca completion zsh`.

# A word that ends in a colon is only a beginning, so no space follows it.
_softhca_words() {{
  compadd -S '' -- ${{(M)@:#*:}}
  compadd -- ${{@:#*:}}
}}

_softhca() {{
  local curcontext=$curcontext state state_descr line
  local -A opt_args
  local -a verbs=({verbs}
  )
  _arguments -C -A '-*'{options} \
    '1:verb:{{_describe verb verbs}}' \
    '*::word:->verb' && return
  [[ $state == verb ]] || return
  case $words[1] in{cases}
  esac
}}

# It may have been found on fpath, or be sourced.
if [[ $funcstack[1] == _softhca ]]; then _softhca "$@"; else compdef _softhca softhca; fi
)zsh";

std::string zsh_text(std::string_view text) {
    return backslashed(text, "\\[]:");
}

/// MESSAGE:ACTION, as _arguments has it.
std::string zsh_value(std::string_view synopsis) {
    const Offer offer(synopsis);
    std::string steps;
    if (!offer.words.empty()) steps += "_softhca_words " + zsh_text(offer.words) + ";";
    if (offer.has_files) steps += "_files;";
    if (offer.has_folders) steps += "_files -/;";
    return backslashed(synopsis, ":") + (steps.empty() ? ": " : ":{" + steps + "}");
}

std::string zsh_line(std::string_view specification) {
    return " \\\n        " + shell_quoted(specification);
}

std::string zsh_options(const Outline::Verb& verb) {
    std::string lines;
    for (const auto& [name, value, help, variable] : verb.options) {
        lines += zsh_line(value.empty()
                              ? fmt::format("{}[{}]", name, zsh_text(help))
                              : fmt::format("*{}=[{}]:{}", name, zsh_text(help), zsh_value(value)));
    }
    return lines;
}

std::string zsh_operands(const Outline::Verb& verb) {
    if (verb.takes_program()) return zsh_line("(-)*::program:_normal");
    if (verb.operands.empty()) return "";
    const bool has_more = verb.operands.find("...") != std::string::npos;
    return zsh_line("1:" + zsh_value(verb.operands)) + (has_more ? zsh_line("*: : ") : "");
}

}  // namespace

std::string as_zsh(const Outline& outline) {
    std::string verbs;
    std::string cases;
    for (const Outline::Verb& verb : outline.verbs) {
        verbs += "\n    " + shell_quoted(verb.name + ':' + verb.help);
        cases += fmt::format("\n    {})\n      _arguments -S{}{} ;;", verb.name, zsh_options(verb),
                             zsh_operands(verb));
    }
    return fmt::format(zsh_script, fmt::arg("verbs", verbs), fmt::arg("cases", cases),
                       fmt::arg("options", zsh_options(outline.command)));
}

}  // namespace softhca::cli
