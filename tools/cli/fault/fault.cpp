#include "tools/cli/fault/fault.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>
#include <span>
#include <thread>
#include <utility>

#include "fabric/config/quantity.hpp"
#include "fabric/config/test_log.hpp"
#include "fabric/faults/fault_list.hpp"
#include "fabric/ipc/daemon_connection.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "fabric/telemetry/stats_segment.hpp"
#include "tools/cli/base/escape.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using Words = std::span<const std::string>;

/// Short, since people copy it.
std::uint64_t fresh_seed() {
    return std::random_device()();
}

/// Whether the shell has cut one spec in two here, as it does with an unquoted `delay=2 ms`.
bool continues(const std::string& spec, const std::string& word) {
    constexpr std::string_view joints = ",=+|";
    if (spec.empty() || word.empty()) return false;
    if (joints.find(spec.back()) != std::string::npos) return true;
    if (joints.find(word.front()) != std::string::npos) return true;
    const std::string one_unit = "1 " + word.substr(0, word.find_first_of(",;"));
    return device::reads(device::read_chance, one_unit) ||
           device::reads(device::read_time, one_unit) || device::reads(device::read_size, one_unit);
}

std::string join_specs(Words words) {
    std::string earlier;
    std::string spec;
    for (const std::string& word : words) {
        if (continues(spec, word)) {
            spec += ' ' + word;
        } else {
            earlier += std::exchange(spec, word) + ';';
        }
    }
    return earlier + spec;
}

void await_members(const device::FabricFolder& folder, std::uint64_t news) {
    const auto deadline = steady_clock::now() + 2s;
    const auto directory = device::Directory::open_in(folder.state());
    for (const device::MemberId member : device::list_boards(folder.state())) {
        while (directory.is_alive(member)) {
            const auto process = device::read_process(folder.state(), member);
            if (!process || process->news_seen >= news) break;
            if (steady_clock::now() > deadline) {
                os::warn(
                    fmt::format("softhca: {} (process {}) has not applied the change yet; "
                                "it will when it runs again",
                                printable(process->name.view()), process->pid));
                break;
            }
            std::this_thread::sleep_for(500us);
        }
    }
}

device::protocol::FaultsChanged request_change(const device::Settings& settings,
                                               const auto& request) {
    return device::with_retries([&] {
        const device::FabricFolder folder(settings);
        const auto changed = device::DaemonConnection(folder).call(request);
        await_members(folder, changed.news);
        return changed;
    });
}

void add_faults(Words words, const device::Settings& settings) {
    const std::string specs = join_specs(words);
    const std::vector<device::Fault> faults = device::parse_faults(specs);
    if (faults.empty()) throw os::Error(EINVAL, "give a spec, as in 'softhca fault add drop=1%'");
    const device::protocol::AddFaults request{settings.seed.value_or(fresh_seed()),
                                              decltype(request.specs)::of(specs)};
    std::uint64_t id = request_change(settings, request).first_id;
    if (const auto log = device::TestLog::open(settings.test_log)) {
        for (const device::Fault& fault : faults)
            log->add(device::TestLog::Kind::fault_set, fault.text);
    }
    if (settings.verbosity == os::Verbosity::quiet) return;
    for (const device::Fault& fault : faults) {
        fmt::print("fault {}: {} (seed {})\n", id++, fault.text, request.seed);
    }
}

void list_faults(const device::Settings& settings) {
    if (!device::FabricFolder::exists(settings)) return;
    const auto now = steady_clock::now();
    const auto seconds_until = [&](transport::Time time) {
        return std::chrono::duration<double>(time - now).count();
    };
    for (const device::Rule& rule :
         device::read_fault_list(device::FabricFolder(settings).state())) {
        if (is_spent(rule, now)) continue;
        fmt::print("fault {}: {} (seed {}", rule.id, rule.fault.text, rule.seed);
        if (now < rule.start()) {
            fmt::print(", begins in {:.1f} s", seconds_until(rule.start()));
        } else if (rule.end() != transport::never) {
            fmt::print(", ends in {:.1f} s", seconds_until(rule.end()));
        }
        fmt::print(")\n");
    }
}

std::uint32_t read_fault_id(const std::string& word) try {
    return static_cast<std::uint32_t>(device::read_count(word, 1, UINT32_MAX));
} catch (const os::Error&) {
    throw os::Error(EINVAL, "'", word, "' is no fault's number: see 'softhca fault list'");
}

void clear_faults(Words words, const device::Settings& settings) {
    std::set<std::uint32_t> ids;
    for (const std::string& word : words) ids.insert(read_fault_id(word));
    if (ids.size() > device::max_listed_faults) {
        throw os::Error(EINVAL, "give at most ", device::max_listed_faults, " numbers");
    }
    if (!device::FabricFolder::exists(settings)) {
        if (ids.empty()) return;
        throw os::Error(ENOENT, "there is no fabric at ", settings.folder, ": check --fabric");
    }
    device::protocol::ClearFaults request;
    for (const std::uint32_t id : ids) request.ids.add(id);
    request_change(settings, request);
}

}  // namespace

std::optional<std::uint64_t> prepare_faults(const device::Settings& settings) {
    for (const device::Fault& fault : settings.faults) {
        if (!fault.is_instant() || fault.trigger.after > 0s) continue;
        throw os::Error(EINVAL, "--fault ", fault.text, " would find nothing to hit at the start: ",
                        "add after=, nth=, every= or chance=, or use 'softhca fault add' later");
    }
    if (settings.seed || std::ranges::none_of(settings.faults, &device::Fault::uses_seed))
        return settings.seed;
    const std::uint64_t seed = fresh_seed();
    os::warn(fmt::format("softhca: the faults' seed is {0}; --seed {0} {1}", seed,
                         device::what_a_seed_repeats));
    return seed;
}

void change_faults(const std::vector<std::string>& words, const device::Settings& settings) {
    const std::string action = words.empty() ? "" : words[0];
    if (action == "add") return add_faults(Words(words).subspan(1), settings);
    if (action == "clear") return clear_faults(Words(words).subspan(1), settings);
    if (action == "list" && words.size() == 1) return list_faults(settings);
    throw os::Error(EINVAL, "say 'fault add SPEC...', 'fault list' or 'fault clear [ID]...'");
}

}  // namespace softhca::cli
