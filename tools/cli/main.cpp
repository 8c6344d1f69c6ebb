#include <fmt/format.h>
#include <poll.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "fabric/ipc/daemon_connection.hpp"
#include "fabric/ipc/device_view.hpp"
#include "fabric/membership.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/command_line.hpp"
#include "tools/cli/doctor/doctor.hpp"
#include "tools/cli/doctor/self_test.hpp"
#include "tools/cli/fault/fault.hpp"
#include "tools/cli/help/formats.hpp"
#include "tools/cli/map/map.hpp"
#include "tools/cli/run/environment.hpp"
#include "tools/cli/run/launch.hpp"
#include "tools/cli/signal_set.hpp"
#include "tools/cli/stats/stats.hpp"
#include "tools/cli/test/test.hpp"
#include "tools/cli/top/top.hpp"
#include "tools/study/study.hpp"

namespace softhca::cli {
namespace {

void flush_output() {
    os::check(std::fflush(stdout), "cannot write to standard output");
}

void announce(const device::View& view, const device::Settings& settings) {
    if (settings.verbosity == os::Verbosity::quiet) return;
    for (const auto& device : view.devices) fmt::print("{}\n", summary(device, settings));
    flush_output();
}

/// A hold that lasts is taken only once the ports have started.
void hold_until_down(const device::Settings& settings) {
    start_ports(device::describe(settings, device::Hold::while_process_lives), settings);
    announce(device::describe(settings, device::Hold::until_down), settings);
}

int become_program(const std::vector<std::string>& program, const device::Settings& settings) {
    Variables variables = program_environment(settings);
    const device::View view = device::describe(settings, device::Hold::while_process_lives);
    start_ports(view, settings);
    for (const auto& device : view.devices) os::note(summary(device, settings));
    variables[sysfs_variable] = view.sysfs_root;
    set_variables(variables);
    return become(program);
}

/// A program of its own, because it links libibverbs. It makes its own fabrics.
int become_benchmark(std::vector<std::string> words) {
    words.insert(words.begin(), device::library_folder() / "softhca-bench");
    return become(std::move(words));
}

void print_environment(const device::Settings& settings) {
    Variables variables = program_environment(settings);
    // This also refuses now what every program would be refused later.
    variables[sysfs_variable] = device::describe(settings).sysfs_root;
    for (const auto& [name, value] : variables) {
        fmt::print("export {}={}\n", name, shell_quoted(value));
    }
}

/// Readable once this process is asked to end.
os::Descriptor catch_ending_signals() {
    const sigset_t signals = signal_set({SIGHUP, SIGINT, SIGTERM});
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    return os::Descriptor(os::check(signalfd(-1, &signals, SFD_CLOEXEC), "cannot catch signals"));
}

/// As a member, so that the hold outlives a killed daemon, and ends with `softhca down`.
void hold_in_foreground(const device::Settings& settings) {
    const device::View view = device::describe(settings);
    device::Membership membership(settings, view);
    start_ports(view, settings);
    const os::Descriptor signalled = catch_ending_signals();
    announce(view, settings);
    while (membership.daemon_socket() >= 0) {
        std::array events{pollfd{signalled.get(), POLLIN, 0},
                          pollfd{membership.daemon_socket(), POLLRDHUP, 0}};
        poll(events.data(), events.size(), -1);
        if (events[0].revents != 0) return;
        membership.rejoin();
    }
}

/// Whether no inherited variable is this verb's concern, so that a wrong one must not stop it.
bool stands_alone(Verb verb) {
    return verb == Verb::bench || verb == Verb::study || verb == Verb::completion ||
           verb == Verb::man_page;
}

int carry_out(const Invocation& invocation) {
    if (stands_alone(invocation.verb)) forget_inherited_device();
    const device::Settings settings = override_settings(invocation.variables);
    os::set_verbosity(settings.verbosity);
    switch (invocation.verb) {
    case Verb::run: return become_program(invocation.program, settings);
    case Verb::test: return run_test(invocation, settings);
    case Verb::bench: return become_benchmark(invocation.program);
    case Verb::study: study::run_study(invocation.study_file, invocation.output); break;
    case Verb::completion: fmt::print("{}", completion(outline(), invocation.shell)); break;
    case Verb::man_page: fmt::print("{}", as_man_page(outline())); break;
    case Verb::doctor: return examine_machine(settings);
    case Verb::self_test: return test_device();
    case Verb::fault: change_faults(invocation.program, settings); break;
    case Verb::stats: print_stats(settings, invocation.format); break;
    case Verb::top: show_top(settings, invocation.interval); break;
    case Verb::map: return map_fabric(settings, invocation);
    case Verb::env: print_environment(settings); break;
    case Verb::down: device::take_down(settings); break;
    case Verb::up: invocation.foreground ? hold_in_foreground(settings) : hold_until_down(settings);
    }
    flush_output();
    return 0;
}

}  // namespace
}  // namespace softhca::cli

int main(int count, char** arguments) {
    namespace cli = softhca::cli;
    try {
        const auto parsed = cli::parse_command_line({arguments + 1, arguments + count});
        if (const int* status = std::get_if<int>(&parsed)) return *status;
        return cli::carry_out(std::get<cli::Invocation>(parsed));
    } catch (const std::exception& error) {
        std::fprintf(stderr, "softhca: %s\n", error.what());
        return cli::status_refused;
    }
}
