#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>

#include <algorithm>

#include "cli/options.hpp"

namespace softhca::cli {
namespace {

bool takes_value(const std::string& word) {
    return std::ranges::any_of(
        options, [&](const Option& option) { return option.value && word == option.name; });
}

/// Cuts PROGRAM and its arguments off `run`'s words, so that the parser never touches them.
std::vector<std::string> split_off_program(std::vector<std::string>& words) {
    if (words.empty() || words[0] != "run") return {};
    std::size_t end = 1;
    while (end < words.size() && words[end].starts_with('-') && words[end] != "--") {
        end += takes_value(words[end]) ? 2 : 1;
    }
    if (end >= words.size()) return {};
    const auto first = words.begin() + static_cast<std::ptrdiff_t>(end);
    std::vector<std::string> program(*first == "--" ? first + 1 : first, words.end());
    words.resize(end);
    return program;
}

void add_option(CLI::App& verb, const Option& option, Invocation& invocation) {
    const auto set = [&](const std::string& value) {
        invocation.variables[option.variable] = value;
    };
    if (option.value == nullptr) {
        verb.add_flag_callback(
            option.name, [set] { set("1"); }, option.help);
        return;
    }
    const bool is_list = std::string_view(option.name) == "--address";
    verb.add_option_function<std::string>(option.name, set, option.help)
        ->type_name(option.value)
        ->multi_option_policy(is_list ? CLI::MultiOptionPolicy::Join
                                      : CLI::MultiOptionPolicy::TakeLast)
        ->delimiter(is_list ? ',' : '\0');
}

class Usage : public CLI::Formatter {
public:
    Usage() { column_width(28); }

    std::string make_usage(const CLI::App* app, std::string name) const override {
        if (app->get_name() != "run") return Formatter::make_usage(app, name);
        return "Usage: softhca run [OPTIONS] [--] PROGRAM [ARG]...\n";
    }
};

std::string complaint(const CLI::App* app, const CLI::Error& error) {
    const auto chosen = app->get_subcommands();
    const std::string verb = chosen.empty() ? "" : chosen[0]->get_name() + " ";
    return "softhca: " + std::string(error.what()) + "\nTry 'softhca " + verb + "--help'.\n";
}

}  // namespace

std::variant<Invocation, int> parse_command_line(std::vector<std::string> words) {
    if (!words.empty() && words[0] == "bench") {  // the benchmark reads its own options
        return Invocation{.verb = Verb::bench, .program = {words.begin() + 1, words.end()}};
    }
    Invocation invocation{.program = split_off_program(words)};

    CLI::App app("An RDMA adapter in software, for unmodified verbs programs", "softhca");
    app.formatter(std::make_shared<Usage>());
    app.failure_message(complaint);
    app.footer(
        "Each option has a variable, such as SOFTHCA_MTU for --mtu.\n"
        "Example: softhca run -- ibv_devinfo");
    app.set_version_flag("--version", "softhca " SOFTHCA_VERSION);
    app.require_subcommand(0, 1);

    const auto add_verb = [&](Verb verb, const char* name, const char* help) {
        CLI::App* command = app.add_subcommand(name, help);
        command->callback([&invocation, verb] { invocation.verb = verb; });
        for (const Option& option : options) add_option(*command, option, invocation);
        return command;
    };
    add_verb(Verb::run, "run", "Become PROGRAM, with the device present");
    add_verb(Verb::env, "env", "Print the same environment, for eval or a CI job");
    add_verb(Verb::up, "up", "Keep an adapter up between programs")
        ->add_flag("--foreground", invocation.foreground, "Hold it only until signalled");
    add_verb(Verb::down, "down", "Stop the fabric and remove its files");
    app.add_subcommand("bench", "Measure the links beside TCP")->callback([&invocation] {
        invocation.verb = Verb::bench;
    });

    try {
        std::ranges::reverse(words);  // as CLI11 wants them
        app.parse(words);
        if (app.get_subcommands().empty())
            throw CLI::RequiredError("One of run, env, up, down and bench");
        if (invocation.verb == Verb::run && invocation.program.empty()) {
            throw CLI::RequiredError("PROGRAM");
        }
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : status_refused;
    }
    return invocation;
}

}  // namespace softhca::cli
