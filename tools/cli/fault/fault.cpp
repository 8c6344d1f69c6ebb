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
#include "fabric/telemetry/stats_snapshot.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/subcommands.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using Words = std::span<const std::string>;

/// The seed has only 32 bits, since people have to copy it.
std::uint64_t fresh_seed() {
    return std::random_device()();
}

/// Whether `word` is the rest of `spec`. The shell splits an unquoted `delay=2 ms` into two words.
bool continues(const std::string& spec, const std::string& word) {
    constexpr std::string_view separators = ",=+|";
    if (spec.empty() || word.empty()) return false;
    if (separators.find(spec.back()) != std::string::npos) return true;
    if (separators.find(word.front()) != std::string::npos) return true;
    const std::string one_unit = "1 " + word.substr(0, word.find_first_of(",;"));
    return fabric::reads(fabric::read_chance, one_unit) ||
           fabric::reads(fabric::read_time, one_unit) || fabric::reads(fabric::read_size, one_unit);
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

void wait_until_applied(const fabric::FabricFolder& folder, std::uint64_t news) {
    const auto deadline = steady_clock::now() + 2s;
    const auto directory = fabric::QpDirectory::open_in(folder.state());
    for (const fabric::MemberId member : fabric::list_stats_segments(folder.state())) {
        while (directory.is_alive(member)) {
            const auto process = fabric::read_process(folder.state(), member);
            if (!process || process->applied_generation >= news) break;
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

fabric::protocol::FaultsChanged request_change(const fabric::Settings& settings,
                                               const auto& request) {
    return fabric::with_retries([&] {
        const fabric::FabricFolder folder(settings);
        const auto changed = fabric::DaemonConnection(folder).call(request);
        wait_until_applied(folder, changed.generation);
        return changed;
    });
}

bool has_open_device(const fabric::Settings& settings) {
    return std::ranges::any_of(fabric::StatsSnapshot::take(settings).adapters,
                               [](const auto& adapter) { return !adapter.processes.empty(); });
}

void add_faults(Words words, const fabric::Settings& settings) {
    if (settings.new_fabric)
        throw os::Error(EINVAL, "no program is on a new fabric: use 'softhca test --fault SPEC'");
    const std::string specs = join_specs(words);
    const std::vector<fabric::Fault> faults = fabric::parse_faults(specs);
    if (faults.empty()) throw os::Error(EINVAL, "give a spec, as in 'softhca fault add drop=1%'");
    require_test_for_process_numbers(faults, settings);
    const fabric::protocol::AddFaults request{settings.seed.value_or(fresh_seed()),
                                              decltype(request.specs)::of(specs)};
    const bool fabric_existed = fabric::FabricFolder::exists(settings);
    // We look first, because a program may exit as soon as the fault has hit it.
    const auto immediate = std::ranges::find_if(faults, &fabric::Fault::is_immediate);
    if (fabric_existed && immediate != faults.end() && !has_open_device(settings))
        os::warn("softhca: no program has a device open, so " + immediate->text + " hits nothing");
    std::uint64_t id = request_change(settings, request).first_id;
    // Faults may be set in advance, but the fabric's name may also be mistyped.
    if (!fabric_existed)
        os::warn("softhca: no program is on the fabric " + printable(settings.folder.native()) +
                 " yet");
    if (const auto log = fabric::TestLog::open(settings.test_log)) {
        for (const fabric::Fault& fault : faults)
            log->add(fabric::TestLog::Kind::fault_set, fault.text);
    }
    if (settings.verbosity == os::Verbosity::quiet) return;
    for (const fabric::Fault& fault : faults) {
        fmt::print("fault {}: {} (seed {})\n", id++, fault.text, request.seed);
    }
}

void list_faults(const fabric::Settings& settings) {
    if (!fabric::FabricFolder::exists(settings)) return;
    const auto now = steady_clock::now();
    const auto seconds_until = [&](transport::Time time) {
        return std::chrono::duration<double>(time - now).count();
    };
    for (const fabric::Rule& rule :
         fabric::read_fault_list(fabric::FabricFolder(settings).state())) {
        if (has_expired(rule, now)) continue;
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
    return static_cast<std::uint32_t>(fabric::read_count(word, 1, UINT32_MAX));
} catch (const os::Error&) {
    throw os::Error(EINVAL, "'", word, "' is no fault's number: see 'softhca fault list'");
}

void clear_faults(Words words, const fabric::Settings& settings) {
    std::set<std::uint32_t> ids;
    for (const std::string& word : words) ids.insert(read_fault_id(word));
    if (ids.size() > fabric::max_listed_faults) {
        throw os::Error(EINVAL, "give at most ", fabric::max_listed_faults, " numbers");
    }
    if (!fabric::FabricFolder::exists(settings)) {
        if (ids.empty()) return;
        throw os::Error(ENOENT, "there is no fabric at ", settings.folder, ": check --fabric");
    }
    fabric::protocol::ClearFaults request;
    for (const std::uint32_t id : ids) request.ids.add(id);
    request_change(settings, request);
}

}  // namespace

void require_test_for_process_numbers(std::span<const fabric::Fault> faults,
                                      const fabric::Settings& settings) {
    for (const fabric::Fault& fault : faults) {
        const std::optional<fabric::ProcessName>& process = fault.selector.process;
        if (!process || process->number == 0 || fabric::TestLog::open(settings.test_log)) continue;
        throw os::Error(EINVAL, fault.text, " would hit nothing, since only a test numbers its ",
                        "processes: use 'softhca test', or write process=", process->name.view());
    }
}

std::optional<std::uint64_t> prepare_faults(const fabric::Settings& settings) {
    for (const fabric::Fault& fault : settings.faults) {
        if (!fault.is_immediate()) continue;
        throw os::Error(EINVAL, "--fault ", fault.text, " would find nothing to hit at the start: ",
                        "add after=, nth=, every= or chance=, or use 'softhca fault add' later");
    }
    if (settings.seed || !settings.uses_seed()) return settings.seed;
    const std::uint64_t seed = fresh_seed();
    os::warn(fmt::format("softhca: the {0}' seed is {1}; --seed {1} {2}",
                         settings.chaos.any() ? "freedoms" : "faults", seed,
                         fabric::what_a_seed_repeats));
    return seed;
}

int change_faults(const Invocation& invocation, const fabric::Settings& settings) {
    const Words words = invocation.program;
    const std::string action = words.empty() ? "" : words[0];
    if (action == "add") {
        add_faults(words.subspan(1), settings);
    } else if (action == "clear") {
        clear_faults(words.subspan(1), settings);
    } else if (action == "list" && words.size() == 1) {
        list_faults(settings);
    } else {
        throw os::Error(EINVAL, "say 'fault add SPEC...', 'fault list' or 'fault clear [ID]...'");
    }
    return 0;
}

}  // namespace softhca::cli
