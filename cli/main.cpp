#include <fmt/core.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/command_line.hpp"
#include "cli/environment.hpp"
#include "device/client/daemon_connection.hpp"
#include "device/client/membership.hpp"
#include "device/client/view.hpp"
#include "device/port/ownership.hpp"

namespace softhca::cli {
namespace {

// As a shell has them.
constexpr int status_not_executable = 126;
constexpr int status_not_found = 127;

std::string summary(const device::View::Device& device, const device::Settings& settings) {
    return fmt::format(
        "{} is up: address {}, MTU {}{}, fabric {}", device.name, os::text(device.adapter.gids[1]),
        device.adapter.has_port() ? "at most " : "", device.adapter.mtu, settings.folder.native());
}

void flush_output() {
    os::check(std::fflush(stdout), "cannot write to standard output");
}

void announce(const device::View& view, const device::Settings& settings) {
    if (settings.verbosity == os::Verbosity::quiet) return;
    for (const auto& device : view.devices) fmt::print("{}\n", summary(device, settings));
    flush_output();
}

/// Here rather than in the program, so that a port which cannot start stops the command, and so
/// that its keeper has the privileges which the program may drop.
void start_ports(const device::View& view, const device::Settings& settings) {
    for (const auto& [name, adapter] : view.devices) {
        if (!adapter.has_port() || adapter.is_exclusive != 0) continue;
        const device::FabricFolder folder(settings);
        device::await_owner(folder, adapter,
                            std::bind_front(device::start_keeper, std::cref(folder), adapter));
    }
}

/// A hold that lasts is taken only once the ports have started.
void hold_until_down(const device::Settings& settings) {
    start_ports(device::describe(settings, device::Hold::while_process_lives), settings);
    announce(device::describe(settings, device::Hold::until_down), settings);
}

/// Returns only if it cannot, with the exit status.
int become(std::vector<std::string> program) {
    std::vector<char*> arguments(program.size() + 1);
    for (std::size_t i = 0; i < program.size(); ++i) arguments[i] = program[i].data();
    execvp(program[0].c_str(), arguments.data());
    const int error = errno;
    fmt::print(stderr, "softhca: cannot run '{}': {}\n", program[0], std::strerror(error));
    return error == ENOENT ? status_not_found : status_not_executable;
}

int become_program(const std::vector<std::string>& program, const device::Settings& settings) {
    const Variables variables = program_environment(settings);
    const device::View view = device::describe(settings, device::Hold::while_process_lives);
    start_ports(view, settings);
    for (const auto& device : view.devices) os::note(summary(device, settings));
    set_variables(variables);
    return become(program);
}

/// A program of its own, because it links libibverbs. It makes its own fabrics.
int become_benchmark(std::vector<std::string> words) {
    words.insert(words.begin(), device::library_folder() / "softhca-bench");
    return become(std::move(words));
}

void print_environment(const device::Settings& settings) {
    const Variables variables = program_environment(settings);
    device::describe(settings);  // refuses now what every program would be refused later
    for (const auto& [name, value] : variables) {
        fmt::print("export {}={}\n", name, shell_quoted(value));
    }
    flush_output();
}

/// Readable once this process is asked to end.
os::Descriptor catch_ending_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, number);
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

int carry_out(const Invocation& invocation) {
    if (invocation.verb == Verb::bench) forget_inherited_device();
    const device::Settings settings = override_settings(invocation.variables);
    os::set_verbosity(settings.verbosity);
    switch (invocation.verb) {
    case Verb::run: return become_program(invocation.program, settings);
    case Verb::bench: return become_benchmark(invocation.program);
    case Verb::env: print_environment(settings); break;
    case Verb::down: device::take_down(settings); break;
    case Verb::up: invocation.foreground ? hold_in_foreground(settings) : hold_until_down(settings);
    }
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
