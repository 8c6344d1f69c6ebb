#include "tools/cli/top/activity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "os/text.hpp"
#include "tools/cli/base/escape.hpp"

namespace softhca::cli {
namespace {

/// Turns counts into rates.
class RateMeter {
public:
    /// A GUID, a member and a QP's index. The index is 0 for a process, and both are 0 for an
    /// adapter.
    using Key = std::tuple<std::uint64_t, fabric::MemberId, std::uint32_t>;

    RateMeter(const Snapshot& before, const Snapshot& now)
        : seconds_(std::chrono::duration<double>(now.time - before.time).count()) {
        for (const Node& node : before.nodes) {
            earlier_[{node.guid, 0, 0}] = node.counters;
            for (const auto& process : node.processes) {
                earlier_[{node.guid, process.member, 0}] = process.counters;
                for (const fabric::QpRecord& qp : process.qps) {
                    earlier_[{node.guid, process.member, qp.index}] = qp.counters;
                }
            }
        }
    }

    /// Sets the baseline of an adapter that the earlier snapshot lacks. Its counters include those
    /// of processes that ended long ago, which must not count as recent traffic.
    void add_baseline(const Node& node) {
        fabric::Counters old = node.counters;
        for (const auto& process : node.processes) {
            for (std::size_t i = 0; i < fabric::Counters::size; ++i) {
                old.values[i] -= std::min(old.values[i], process.counters.values[i]);
            }
        }
        earlier_.try_emplace({node.guid, 0, 0}, old);
    }

    Activity read(const Key& key, const fabric::Counters& counters, std::string name) {
        using enum fabric::Counter;
        const fabric::Counters& earlier = earlier_[key];
        const auto rate = [&](fabric::Counter which) {
            const std::uint64_t growth =
                counters[which] - std::min(counters[which], earlier[which]);
            return static_cast<double>(growth) / seconds_;
        };
        return {.name = std::move(name),
                .sent_bytes = rate(sent_bytes),
                .received_bytes = rate(received_bytes),
                .packets = rate(sent_packets) + rate(received_packets),
                .retransmissions = rate(retransmitted_packets),
                .all_retransmissions = counters[retransmitted_packets],
                .all_errors = counters[requester_errors] + counters[responder_errors] +
                              counters[bad_icrc] + counters[bad_pkey] + counters[bad_qkey] +
                              counters[malformed] + counters[missed] + counters[unsent]};
    }

private:
    double seconds_;
    std::map<Key, fabric::Counters> earlier_;
};

void put_busiest_first(std::vector<Activity>& activities) {
    std::ranges::stable_sort(activities, std::greater(), &Activity::load);
}

Activity activity_of(const fabric::StatsSnapshot::Process& process, std::uint64_t guid,
                     RateMeter& meter) {
    Activity whole = meter.read({guid, process.member, 0}, process.counters,
                                fmt::format("{} {}", process.pid, printable(process.name)));
    for (const fabric::QpRecord& qp : process.qps) {
        Activity part = meter.read({guid, process.member, qp.index}, qp.counters,
                                   fmt::format("QP {:#x} {}", qp.qpn, qp_type_name(qp.type)));
        part.state = qp_state_name(qp.state);
        if (qp.peer_qpn != 0) {
            part.peer = fmt::format("{} {:#x}", os::text(qp.peer_address), qp.peer_qpn);
        }
        whole.parts.push_back(std::move(part));
    }
    put_busiest_first(whole.parts);
    return whole;
}

}  // namespace

std::vector<Activity> activity_between(const Snapshot& before, const Snapshot& now) {
    RateMeter meter(before, now);
    std::vector<Activity> adapters;
    for (const Node& node : now.nodes) {
        meter.add_baseline(node);
        Activity adapter = meter.read({node.guid, 0, 0}, node.counters, node.title());
        adapter.state = node.state;
        if (node.lid != 0) adapter.name += fmt::format(" LID {}", node.lid);
        adapter.peer = now.subnet ? fmt::format("switch port {}", node.switch_port)
                                  : fmt::format("{} link", link_name(node.link));
        for (const auto& process : node.processes) {
            adapter.parts.push_back(activity_of(process, node.guid, meter));
        }
        put_busiest_first(adapter.parts);
        adapters.push_back(std::move(adapter));
    }
    put_busiest_first(adapters);
    return adapters;
}

}  // namespace softhca::cli
