// How fast librdmacm connects and disconnects, what that leaves behind, and how soon a crash is
// noticed. Each cycle resolves, makes a CQ, a QP and a region at both ends, and destroys them.

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "os/error.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/servers/footprint.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

void await(Process& process, std::string_view text) {
    if (!process.wait_for_output(text, 100s)) throw os::Error(EIO, process.output());
}

double number_after(const Process& process, std::string_view text) {
    const std::string output = process.output();
    return std::stod(output.substr(output.find(text) + text.size()));
}

void measure_cycles(const ScratchFabric& fabric) {
    Process server(fabric.command("run", {SCRIPTED_HOST, "listen=7471", "serve=10001"}));
    await(server, "serving");
    Process client(fabric.command(
        "run", {SCRIPTED_HOST, "cycle=7471,100", "pause=100", "cycle=7471,9900", "pause=10000"}));
    const std::array<std::pair<const char*, pid_t>, 3> processes{
        {{"server", server.pid()}, {"client", client.pid()}, {"daemon", fabric.daemon_pid()}}};

    fmt::print("{:>6}  {:<7} {:>11} {:>13}\n", "cycles", "process", "descriptors", "resident KiB");
    for (const int cycles : {100, 10000}) {
        await(client, fmt::format("paused {}\n", cycles));
        std::this_thread::sleep_for(500ms);  // for the last cycle's clean-up
        for (const auto& [name, pid] : processes) {
            const Footprint held = Footprint::of(pid);
            fmt::print("{:>6}  {:<7} {:>11} {:>13}\n", cycles, name, held.descriptors,
                       held.resident_kib);
        }
        client.signal(SIGUSR1);
    }
    fmt::print("\n{:.0f} cycles a second\n", 9900 * 1e6 / number_after(client, "cycled 9900 in "));
}

double milliseconds_to_notice_a_crash(const ScratchFabric& fabric) {
    Process server(fabric.command("run", {SCRIPTED_HOST, "listen=7472", "serve=1"}));
    await(server, "serving");
    Process client(fabric.command("run", {SCRIPTED_HOST, "outlive=7472"}));
    await(client, "connected");
    const auto killed = std::chrono::steady_clock::now().time_since_epoch();
    server.signal(SIGKILL);
    await(client, "done");
    return (number_after(client, "disconnected at ") - static_cast<double>(killed / 1us)) / 1000;
}

void measure_crashes(const ScratchFabric& fabric) {
    std::vector<double> delays(50);
    std::ranges::generate(delays, [&] { return milliseconds_to_notice_a_crash(fabric); });
    std::ranges::sort(delays);
    fmt::print("SIGKILL to DISCONNECTED: median {:.2f} ms, worst {:.2f} ms of {}\n",
               delays[delays.size() / 2], delays.back(), delays.size());
}

}  // namespace
}  // namespace softhca::tests

int main() try {
    const softhca::tests::ScratchFabric fabric;
    softhca::tests::measure_cycles(fabric);
    softhca::tests::measure_crashes(fabric);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
