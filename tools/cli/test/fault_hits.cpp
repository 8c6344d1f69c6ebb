#include "tools/cli/test/fault_hits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "fabric/config/tokens.hpp"
#include "os/log.hpp"
#include "tools/cli/test/verdict.hpp"

namespace softhca::cli {
namespace {

std::string listed(const auto& items) {
    constexpr std::size_t most = 16;
    std::string list;
    for (std::size_t count = 0; const auto& item : items) {
        if (count++ == most) return os::text(list, " and ", items.size() - most, " more");
        list += os::text(list.empty() ? "" : ", ", item);
    }
    return list;
}

}  // namespace

void FaultHits::add(const fabric::TestLog::Entry& entry) {
    using Kind = fabric::TestLog::Kind;
    if (entry.kind == Kind::process) processes_.push_back(fabric::ProcessName::of(entry));
    if (entry.kind == Kind::device) devices_.insert(entry.text);
    if (entry.kind == Kind::adapter) adapters_.insert(entry.address());
    if (entry.kind == Kind::adapter || entry.kind == Kind::peer) peers_.insert(entry.address());
    if (entry.kind == Kind::fault_hit) hit_.insert(entry.text);
    if (entry.kind == Kind::fault_set &&
        std::ranges::count(set_, entry.text, &fabric::Fault::text) == 0) {
        std::ranges::copy(fabric::parse_faults(entry.text), std::back_inserter(set_));
    }
}

bool FaultHits::report(bool passed) const {
    bool are_all_possible = true;
    for (const fabric::Fault& fault : set_) {
        if (hit_.contains(fault.text)) continue;
        const std::string cause = why_impossible(fault);
        const std::string line = fmt::format("the fault {} never hit{}", fault.text, cause);
        are_all_possible &= cause.empty();
        if (passed && !cause.empty()) {
            print_failure(line);
        } else if (os::verbosity() != os::Verbosity::quiet) {
            print_verdict("softhca: " + line + '\n');
        }
    }
    return are_all_possible;
}

std::string FaultHits::why_impossible(const fabric::Fault& fault) const {
    const fabric::Fault::Selector& wanted = fault.selector;
    if (wanted.process) {
        const fabric::ProcessName any{wanted.process->name};
        const auto namesakes = std::ranges::count_if(processes_, [&](const auto& process) {
            return wanted.process->number == 0 ? any.selects(process) : any.is_namesake_of(process);
        });
        std::set<std::string> names;
        for (const fabric::ProcessName& process : processes_) names.insert(process.text());
        if (namesakes == 0) {
            return os::text(", as no process named ", any.text(), " looked for a device",
                            names.empty() ? "" : "; choose from ", listed(names));
        }
        if (namesakes < wanted.process->number)
            return os::text(", as the processes named ", any.text(), " went up to ", namesakes);
    }
    const auto is_named = [&](const std::string& name) {
        return fabric::tokens::same(name, wanted.device);
    };
    if (!wanted.device.empty() && std::ranges::none_of(devices_, is_named)) {
        return fmt::format(", as no adapter was named {}; choose from {}", wanted.device,
                           listed(devices_));
    }
    if (wanted.adapter && !adapters_.contains(*wanted.adapter)) {
        return os::text(", as no adapter had the address ", *wanted.adapter, "; choose from ",
                        listed(adapters_));
    }
    const auto is_wanted = [&](const transport::IpAddress& peer) {
        return wanted.peer->contains(peer);
    };
    if (wanted.peer && std::ranges::none_of(peers_, is_wanted))
        return ", as no adapter or peer had such an address; choose from " + listed(peers_);
    return "";
}

}  // namespace softhca::cli
