#include "tools/cli/help/topics.hpp"

#include <fmt/format.h>

#include <utility>

#include "fabric/config/freedoms.hpp"
#include "fabric/config/strict_checks.hpp"
#include "fabric/config/tokens.hpp"
#include "tools/study/study.hpp"

namespace softhca::cli {
namespace {

/// Appends `text` to `line`, breaking it at spaces. Later lines start in the same column.
std::string wrapped(std::string line, std::string_view text) {
    constexpr std::size_t width = 80;
    const std::string indent(line.size(), ' ');
    std::string lines;
    for (const std::string_view word : fabric::tokens::split(text, " ")) {
        if (line.size() + word.size() >= width) lines += std::exchange(line, indent) + '\n';
        line.append(line.size() > indent.size() ? " " : "").append(word);
    }
    return lines + line + '\n';
}

std::vector<fabric::HelpEntry> help_for(std::span<const fabric::Switch> table) {
    std::vector<fabric::HelpEntry> entries;
    for (const auto& [name, meaning] : table)
        entries.push_back({std::string(name), std::string(meaning)});
    return entries;
}

}  // namespace

std::vector<Topic> help_topics() {
    const Topic faults{
        "faults",
        {{"A fault is written as KIND[=VALUE][,KEY=VALUE]..., such as drop=1% or "
          "port-down,after=2s,for=500ms. Give it to --fault, or to 'softhca fault "
          "add'. These are the kinds:",
          fabric::fault_kind_help()},
         {"The keys select which frames or calls a fault matches, and which of those it hits. "
          "Without chance, nth or every, it hits them all. With one of those, a fault of a QP or "
          "of the device waits for the frame that the key picks; only then can it take the keys "
          "that select frames. errno, by, jitter, queue and ecn belong only to the kinds that name "
          "them above. Unless its line says otherwise, each kind takes all the other keys:",
          fabric::fault_key_help()}}};
    const Topic chaos{
        "chaos",
        {{"--chaos uses the freedoms that the rules leave an adapter. --chaos=no-NAME,no-NAME "
          "switches some off, and --chaos=NAME,NAME uses only those. These are the freedoms, each "
          "with the cure for a program that fails under it:",
          help_for(fabric::freedom_table)}}};
    const Topic strict{
        "strict",
        {{"--strict reports misuse of verbs. --strict=no-NAME,no-NAME switches some checks off, "
          "and --strict=NAME,NAME makes only those. These are the checks:",
          help_for(fabric::strict_check_table)}}};
    const Topic studies{
        "studies",
        {{"A study is a TOML file for 'softhca study'. Each key is shown here with an example of "
          "its value. Times, rates and sizes need quotes and a unit. At its top, the file may have "
          "title = \"TEXT\" for the plot, and format = 1, the version of this file format. These "
          "keys stand there too:",
          study::key_help("")},
         {"[network] describes one switch, to which each host has a link:",
          study::key_help("network")},
         {"[transport] describes the RC transport of all connections:",
          study::key_help("transport")},
         {"[[flow]] describes traffic. A study has one or more of these tables:",
          study::key_help("flow")},
         {"[sweep] gives a list of values for any of these keys, as in seed = [1, 2, 3] or "
          "network.loss = [0, 0.01]. The study has one run for each combination.",
          {}}}};
    return {faults, chaos, strict, studies};
}

std::string as_text(const Topic& topic) {
    std::string text;
    for (const auto& [paragraph, entries] : topic.sections) {
        text += (text.empty() ? "" : "\n") + wrapped("", paragraph) + (entries.empty() ? "" : "\n");
        for (const auto& [syntax, meaning] : entries)
            text += wrapped(fmt::format("  {:<23} ", syntax), meaning);
    }
    return text;
}

}  // namespace softhca::cli
