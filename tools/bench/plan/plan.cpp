#include "tools/bench/plan/plan.hpp"

#include <algorithm>
#include <iterator>

#include "os/text.hpp"

namespace softhca::bench {
namespace {

constexpr Setup tcp_between_hosts{.stack = Stack::tcp, .is_between_hosts = true};
constexpr Setup udp_between_hosts{.link = Link::udp, .has_keepers = true, .is_between_hosts = true};

constexpr std::uint32_t small = 64;
constexpr std::uint32_t large = 64 * 1024;

std::string name_of(const Setup& setup) {
    std::string link = setup.link == Link::shm ? "shm" : setup.link == Link::udp ? "udp" : "dpdk";
    if (setup.stack == Stack::tcp) link = "tcp";
    if (setup.is_between_hosts) link += " veth";
    if (setup.stack == Stack::carrier) return os::text(link, " carrier");
    if (setup.pairs > 1) return os::text(link, ", ", 2 * setup.pairs, " processes");
    if (setup.queue_pairs > 1) return os::text(link, ", ", setup.queue_pairs, " QPs");
    if (setup.stack == Stack::tcp || setup.link == Link::shm || setup.is_between_hosts) return link;
    return os::text(link, setup.has_keepers ? " keepers" : " exclusive");
}

/// Adds a series, or finds an equal one, so that nothing is measured twice.
SeriesId add_series(Plan& plan, const Setup& setup, const Job& job, bool wants_costs = false) {
    auto backend = std::ranges::find(plan.backends, setup, &BackendPlan::setup);
    if (backend == plan.backends.end()) {
        backend = plan.backends.insert(backend, {name_of(setup), setup});
    }
    auto series = std::ranges::find(backend->series, job, &Series::job);
    if (series == backend->series.end()) {
        series = backend->series.insert(series, {job, wants_costs});
    }
    return {static_cast<std::size_t>(backend - plan.backends.begin()),
            static_cast<std::size_t>(series - backend->series.begin())};
}

std::vector<Setup> backends_on(const std::set<Link>& links) {
    std::vector<Setup> setups{{Stack::tcp}};
    for (const Link link : {Link::shm, Link::udp, Link::dpdk}) {
        if (!links.contains(link)) continue;
        setups.push_back({Stack::softhca, link});
        if (link == Link::udp) setups.push_back({Stack::softhca, link, true});
        setups.push_back({Stack::carrier, link});
    }
    if (links.contains(Link::udp)) {
        setups.push_back(tcp_between_hosts);
        setups.push_back(udp_between_hosts);
        setups.push_back({.stack = Stack::carrier, .link = Link::udp, .is_between_hosts = true});
    }
    return setups;
}

void plan_sweep(Plan& plan, const Options& options) {
    constexpr bool wants_costs = true;
    for (const std::uint32_t size : options.sizes) {
        for (const Setup& setup : backends_on(options.links)) {
            const Operation bulk =
                setup.stack == Stack::softhca ? Operation::write : Operation::send;
            const Job pings{Pattern::ping_pong, Operation::send, size, options.time};
            const Job stream{Pattern::stream, bulk, size, options.time};
            plan.sweep.push_back({add_series(plan, setup, pings, wants_costs),
                                  add_series(plan, setup, stream, wants_costs)});
        }
    }
}

std::vector<Comparison> plan_shm_comparisons(Plan& plan, Duration time) {
    using enum Pattern;
    using enum Operation;
    constexpr std::chrono::microseconds think_time{100};
    const auto shm = [&](const Job& job) { return add_series(plan, {}, job); };
    const auto tcp = [&](const Job& job) { return add_series(plan, {Stack::tcp}, job); };
    const auto many = [&](const Job& job) { return add_series(plan, {.pairs = 4}, job); };

    const Job pings{ping_pong, send, small, time};
    const Job writes{stream, write, large, time};
    const Job blocking_pings{ping_pong, send, small, time, true};
    // Processes that share a core need many time slices to get their fair part.
    const Job long_pings{ping_pong, send, small, 3 * time};
    const Job long_sends{stream, send, large, 3 * time};

    return {
        {"Reads of 64 KiB", Metric::bandwidth, shm({stream, read, large, time}), "writes",
         shm(writes)},
        {"Read of 64 B, passive target", Metric::round_trip, shm({request, read, small, time}),
         "TCP round trip", tcp(pings)},
        {"Fetch-and-add, passive target", Metric::round_trip, shm({request, fetch_add, 8, time}),
         "TCP round trip", tcp(pings)},
        {"Write ping-pong, spinning on memory", Metric::one_way,
         shm({ping_pong, write, small, time}), "TCP", tcp(pings)},
        {"Write ping-pong, 100 µs think time", Metric::one_way,
         shm({ping_pong, write, small, time, false, think_time}), "TCP, think time",
         tcp({ping_pong, send, small, time, false, think_time})},
        {"Event-driven ping-pong", Metric::one_way, shm(blocking_pings), "blocking TCP",
         tcp(blocking_pings)},
        {"1,000 QPs, writes of 64 KiB", Metric::bandwidth,
         add_series(plan, {.queue_pairs = 1000}, writes), "one QP", shm(writes)},
        {"Eight processes, sends of 64 KiB", Metric::bandwidth, many(long_sends), "two processes",
         shm(long_sends)},
        {"Eight processes, round trips", Metric::rate, many(long_pings), "two processes",
         shm(long_pings)},
    };
}

std::vector<Comparison> plan_network_comparisons(Plan& plan, Duration time) {
    using enum Pattern;
    using enum Operation;
    Setup four_pairs = udp_between_hosts;
    four_pairs.pairs = 4;
    const auto udp = [&](const Job& job) { return add_series(plan, udp_between_hosts, job); };
    const auto tcp = [&](const Job& job) { return add_series(plan, tcp_between_hosts, job); };

    const Job pings{ping_pong, send, small, time};
    const Job sends{stream, send, large, time};
    const Job long_writes{stream, write, large, 3 * time};

    return {
        {"Between hosts, ping-pong of 64 B", Metric::one_way, udp(pings), "TCP", tcp(pings)},
        {"Between hosts, writes of 64 KiB", Metric::bandwidth, udp({stream, write, large, time}),
         "TCP", tcp(sends)},
        {"Between hosts, reads of 64 KiB", Metric::bandwidth, udp({stream, read, large, time}),
         "TCP", tcp(sends)},
        {"Between hosts, eight processes", Metric::bandwidth,
         add_series(plan, four_pairs, long_writes), "two processes", udp(long_writes)},
    };
}

}  // namespace

Plan::Plan(const Options& options) {
    plan_sweep(*this, options);
    if (options.links.contains(Link::shm)) comparisons = plan_shm_comparisons(*this, options.time);
    if (options.links.contains(Link::udp))
        std::ranges::move(plan_network_comparisons(*this, options.time),
                          std::back_inserter(comparisons));
}

}  // namespace softhca::bench
