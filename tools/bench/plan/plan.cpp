#include "tools/bench/plan/plan.hpp"

#include <algorithm>

#include "os/text.hpp"

namespace softhca::bench {
namespace {

std::string name_of(const Setup& setup) {
    if (setup.stack == Stack::tcp) return "tcp";
    const char* link = setup.link == Link::shm ? "shm" : setup.link == Link::udp ? "udp" : "dpdk";
    if (setup.stack == Stack::carrier) return os::text(link, " carrier");
    if (setup.pairs > 1) return os::text(link, ", ", 2 * setup.pairs, " processes");
    if (setup.queue_pairs > 1) return os::text(link, ", ", setup.queue_pairs, " QPs");
    if (setup.link == Link::shm) return link;
    return os::text(link, setup.has_keepers ? " keepers" : " exclusive");
}

/// What is wanted twice is measured once.
Booking book(Plan& plan, const Setup& setup, const Job& job, bool wants_costs = false) {
    auto entrant = std::ranges::find(plan.entrants, setup, &Entrant::setup);
    if (entrant == plan.entrants.end()) {
        entrant = plan.entrants.insert(entrant, {name_of(setup), setup});
    }
    auto series = std::ranges::find(entrant->series, job, &Series::job);
    if (series == entrant->series.end()) {
        series = entrant->series.insert(series, {job, wants_costs});
    }
    return {static_cast<std::size_t>(entrant - plan.entrants.begin()),
            static_cast<std::size_t>(series - entrant->series.begin())};
}

std::vector<Setup> contenders_on(const std::set<Link>& links) {
    std::vector<Setup> setups{{Stack::tcp}};
    for (const Link link : {Link::shm, Link::udp, Link::dpdk}) {
        if (!links.contains(link)) continue;
        setups.push_back({Stack::softhca, link});
        if (link == Link::udp) setups.push_back({Stack::softhca, link, true});
        setups.push_back({Stack::carrier, link});
    }
    return setups;
}

void plan_sweep(Plan& plan, const Options& options) {
    for (const std::uint32_t size : options.sizes) {
        for (const Setup& setup : contenders_on(options.links)) {
            const Operation bulk =
                setup.stack == Stack::softhca ? Operation::write : Operation::send;
            // Keepers do much of the work where it cannot be counted.
            const bool wants_costs = !setup.has_keepers;
            const Job pings{Pattern::ping_pong, Operation::send, size, options.time};
            const Job stream{Pattern::stream, bulk, size, options.time};
            plan.sweep.push_back(
                {book(plan, setup, pings, wants_costs), book(plan, setup, stream, wants_costs)});
        }
    }
}

void plan_comparisons(Plan& plan, Duration time) {
    using enum Pattern;
    using enum Operation;
    constexpr std::uint32_t small = 64;
    constexpr std::uint32_t large = 64 * 1024;
    constexpr std::chrono::microseconds think_time{100};
    const auto shm = [&](const Job& job) { return book(plan, {}, job); };
    const auto tcp = [&](const Job& job) { return book(plan, {Stack::tcp}, job); };
    const auto crowd = [&](const Job& job) { return book(plan, {.pairs = 4}, job); };

    const Job pings{ping_pong, send, small, time};
    const Job writes{stream, write, large, time};
    const Job sleepy_pings{ping_pong, send, small, time, true};
    // Processes that share a core need many time slices to get their fair part.
    const Job long_pings{ping_pong, send, small, 3 * time};
    const Job long_sends{stream, send, large, 3 * time};

    plan.comparisons = {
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
        {"Event-driven ping-pong", Metric::one_way, shm(sleepy_pings), "blocking TCP",
         tcp(sleepy_pings)},
        {"1,000 QPs, writes of 64 KiB", Metric::bandwidth,
         book(plan, {.queue_pairs = 1000}, writes), "one QP", shm(writes)},
        {"Eight processes, sends of 64 KiB", Metric::bandwidth, crowd(long_sends), "two processes",
         shm(long_sends)},
        {"Eight processes, round trips", Metric::rate, crowd(long_pings), "two processes",
         shm(long_pings)},
    };
}

}  // namespace

Plan::Plan(const Options& options) {
    plan_sweep(*this, options);
    if (options.links.contains(Link::shm)) plan_comparisons(*this, options.time);
}

}  // namespace softhca::bench
