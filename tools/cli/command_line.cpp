#include "tools/cli/command_line.hpp"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <utility>

#include "fabric/config/quantity.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/base/options.hpp"
#include "tools/cli/bench_options.hpp"

namespace softhca::cli {
namespace {

constexpr auto hidden = "";  // the group that CLI11 leaves out of the help

bool takes_program(const std::string& verb) {
    return verb == "run" || verb == "test";
}

bool takes_value(const std::string& word) {
    return std::ranges::any_of(
        options, [&](const Option& option) { return option.value && word == option.name; });
}

/// Whether `next` is this flag's value, written without the = that it needs. `true` is a program.
bool is_value_of(const std::string& word, const std::string& next) {
    const auto is_it = [&](const Option& option) {
        return option.may_have_value && word == option.name;
    };
    return std::ranges::any_of(options, is_it) && (next.empty() || next == "yes" || next == "no" ||
                                                   device::reads(device::read_size, next));
}

/// Cuts PROGRAM and its arguments off the words, so that the parser never touches them.
std::vector<std::string> split_off_program(std::vector<std::string>& words) {
    if (words.empty() || !takes_program(words[0])) return {};
    std::size_t end = 1;
    while (end < words.size() && words[end].starts_with('-') && words[end] != "--") {
        if (end + 1 < words.size() && is_value_of(words[end], words[end + 1])) {
            words[end] += '=' + words[end + 1];
            words.erase(words.begin() + static_cast<std::ptrdiff_t>(end + 1));
        }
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
    if (option.may_have_value) {
        verb.add_flag(option.name)->description(option.help)->each(set);
        return;
    }
    if (option.value == nullptr) {
        verb.add_flag_callback(
            option.name, [set] { set("1"); }, option.help);
        return;
    }
    verb.add_option_function<std::string>(option.name, set, option.help)
        ->type_name(option.value)
        ->multi_option_policy(option.joiner != '\0' ? CLI::MultiOptionPolicy::Join
                                                    : CLI::MultiOptionPolicy::TakeLast)
        ->delimiter(option.joiner);
}

CLI::Option* add_format(CLI::App& verb, const char* name, const char* help, Format format,
                        Invocation& invocation) {
    return verb.add_flag_callback(
        name, [&invocation, format] { invocation.format = format; }, help);
}

void add_stats_options(CLI::App& verb, Invocation& invocation) {
    CLI::Option* json = add_format(verb, "--json", "Print JSON", Format::json, invocation);
    add_format(verb, "--prometheus", "Print Prometheus' text format", Format::prometheus,
               invocation)
        ->excludes(json);
}

void add_map_options(CLI::App& verb, Invocation& invocation) {
    verb.add_option("ADDRESS", invocation.targets,
                    "Addresses to probe too, across udp and dpdk links")
        ->type_name("IP[/LEN]");
    verb.add_option("--address", invocation.sources, "Probe from this adapter (default: from each)")
        ->type_name("IP")
        ->allow_extra_args(false)
        ->delimiter(',');
    CLI::Option* json = add_format(verb, "--json", "Print JSON", Format::json, invocation);
    CLI::Option* dot =
        add_format(verb, "--dot", "Print a graph for Graphviz", Format::dot, invocation)
            ->excludes(json);
    verb.add_flag("--watch", invocation.watch, "Report adapters and paths as they fail and return")
        ->excludes(dot);
}

void add_study_options(CLI::App& verb, Invocation& invocation) {
    verb.add_option("FILE", invocation.study_file, "The study, in TOML")->type_name("")->required();
    verb.add_option("--output", invocation.output, "For its CSV and SVG files (default: here)")
        ->type_name("DIR");
}

void add_test_options(CLI::App& verb, Invocation& invocation) {
    verb.remove_option(verb.get_option("--fabric"));
    const auto refuse = [](const std::string&) {
        throw CLI::ValidationError("--fabric", "a test has its own; 'softhca run' joins another");
    };
    verb.add_option_function<std::string>("--fabric", refuse)->group(hidden);
    verb.parse_complete_callback([&] { invocation.variables["SOFTHCA_FABRIC"] = "new"; });
}

/// For the help and the outline alone: the benchmark reads its own options.
void add_bench_options(CLI::App& verb) {
    for (const BenchOption& option : bench_options) {
        if (option.value == nullptr) {
            verb.add_flag(option.name)->description(option.help);
        } else {
            verb.add_option(option.name)->description(option.help)->type_name(option.value);
        }
    }
    verb.footer(
        "The default run takes about a minute, or 10 s with --stages.\n"
        "Example: softhca bench --link shm --sizes 64,4k,1M");
}

/// What follows a verb's options. A hidden operand has its synopsis for a type.
std::string operands_of(const CLI::App& verb) {
    if (takes_program(verb.get_name())) return std::string(program_operands);
    for (const CLI::Option* option : verb.get_options()) {
        if (!option->get_positional()) continue;
        return option->get_group() == hidden ? option->get_type_name()
                                             : CLI::Formatter().make_option_usage(option);
    }
    return "";
}

class Usage : public CLI::Formatter {
public:
    Usage() { column_width(28); }

    std::string make_usage(const CLI::App* app, std::string name) const override {
        const std::string operands = operands_of(*app);
        if (operands.empty()) return Formatter::make_usage(app, name);
        return "Usage: " + name + " [OPTIONS] " + operands + "\n";
    }
};

std::string complaint(const CLI::App* app, const CLI::Error& error) {
    const auto chosen = app->get_subcommands();
    const std::string verb = chosen.empty() ? "" : chosen[0]->get_name() + " ";
    return "softhca: " + std::string(error.what()) + "\nTry 'softhca " + verb + "--help'.\n";
}

/// Parsing will fill in `invocation`.
void define_command(CLI::App& app, Invocation& invocation) {
    app.name("softhca");
    app.description("An RDMA adapter in software, for unmodified verbs programs");
    app.formatter(std::make_shared<Usage>());
    app.failure_message(complaint);
    app.footer(
        "Each option of run and test has a variable, such as SOFTHCA_MTU for --mtu.\n"
        "Example: softhca run -- ibv_devinfo");
    app.set_version_flag("--version", "softhca " SOFTHCA_VERSION);
    app.require_subcommand(0, 1);

    const auto add_plain_verb = [&](Verb verb, const char* name, const char* help) {
        return app.add_subcommand(name, help)->callback([&invocation, verb] {
            invocation.verb = verb;
        });
    };
    const auto add_verb = [&](Verb verb, Scope scope, const char* name, const char* help) {
        CLI::App* command = add_plain_verb(verb, name, help);
        for (const Option& option : options) {
            const bool seeds_fault =
                verb == Verb::fault && std::string_view(option.name) == "--seed";
            if (option.scope <= scope || seeds_fault) add_option(*command, option, invocation);
        }
        return command;
    };
    add_verb(Verb::run, Scope::program, "run", "Become PROGRAM, with the device present");
    add_test_options(
        *add_verb(Verb::test, Scope::test, "test", "Run PROGRAM on a fabric of its own"),
        invocation);
    add_verb(Verb::env, Scope::program, "env", "Print run's environment, for eval or a CI job");
    add_verb(Verb::up, Scope::adapter, "up", "Keep an adapter up between programs")
        ->add_flag("--foreground", invocation.foreground, "Hold it only until signalled");
    add_verb(Verb::down, Scope::adapter, "down", "Stop the fabric and remove its files");
    add_verb(Verb::fault, Scope::fabric, "fault", "Change a fabric's faults while programs run")
        ->add_option("ACTION", invocation.program)
        ->type_name("add SPEC... | list | clear [ID]...")
        ->group(hidden);
    add_stats_options(*add_verb(Verb::stats, Scope::fabric, "stats",
                                "Show the counters of a fabric's ports and QPs"),
                      invocation);
    add_verb(Verb::top, Scope::fabric, "top", "Watch adapters, processes and QPs at work")
        ->add_option("--interval", invocation.interval, "Between frames (default: 1s)")
        ->type_name("TIME");
    add_map_options(
        *add_verb(Verb::map, Scope::fabric, "map", "Probe a fabric, and print its topology"),
        invocation);
    add_verb(Verb::doctor, Scope::adapter, "doctor", "Check this machine, and run a self-test");
    add_bench_options(*add_plain_verb(Verb::bench, "bench", "Measure the links beside TCP"));
    add_study_options(
        *add_plain_verb(Verb::study, "study", "Run a transport experiment in virtual time"),
        invocation);
    add_plain_verb(Verb::completion, "completion", "Print a shell's script for completing words")
        ->footer("Example: source <(softhca completion bash)")
        ->add_option("SHELL", invocation.shell)
        ->type_name("bash|zsh|fish")
        ->group(hidden);

    add_verb(Verb::self_test, Scope::fabric, "self-test", "The doctor's child")->group(hidden);
    add_plain_verb(Verb::man_page, "man-page", "Print softhca.1")->group(hidden);
}

/// By its help too, since `map` has an --address of another meaning.
std::string variable_of(const Outline::Option& outlined) {
    for (const Option& option : options) {
        if (outlined.name == option.name && outlined.help == option.help) return option.variable;
    }
    return "";
}

Outline::Verb outline_of(const CLI::App& app) {
    Outline::Verb outlined{
        .name = app.get_name(), .help = app.get_description(), .operands = operands_of(app)};
    for (const CLI::Option* option : app.get_options()) {
        if (option->get_group() == hidden) continue;
        if (option->get_positional()) {
            outlined.operands_help = option->get_description();
            continue;
        }
        outlined.options.push_back(
            {option->get_name(), option->get_type_name(), option->get_description()});
        outlined.options.back().variable = variable_of(outlined.options.back());
    }
    return outlined;
}

}  // namespace

std::variant<Invocation, int> parse_command_line(std::vector<std::string> words) {
    if (!words.empty() && words[0] == "bench") {
        if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") == 0) {
            return Invocation{.verb = Verb::bench, .program = {words.begin() + 1, words.end()}};
        }
        words = {"bench", "--help"};
    }
    Invocation invocation{.program = split_off_program(words)};
    CLI::App app;
    define_command(app, invocation);
    try {
        std::ranges::reverse(words);  // as CLI11 wants them
        app.parse(words);
        if (app.get_subcommands().empty())
            throw CLI::RequiredError("One of " + outline().verb_names(", "));
        if (takes_program(app.get_subcommands()[0]->get_name()) && invocation.program.empty()) {
            throw CLI::RequiredError("PROGRAM");
        }
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : status_refused;
    }
    return invocation;
}

Outline outline() {
    Invocation unused;
    CLI::App app;
    define_command(app, unused);
    Outline command{outline_of(app)};
    const auto is_shown = [](const CLI::App* verb) { return verb->get_group() != hidden; };
    for (const CLI::App* verb : std::as_const(app).get_subcommands(is_shown)) {
        command.verbs.push_back(outline_of(*verb));
    }
    return command;
}

}  // namespace softhca::cli
