#include "tools/bench/worker/worker.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <limits>
#include <thread>
#include <vector>

#include "tools/bench/statistics.hpp"
#include "tools/bench/worker/backend.hpp"
#include "tools/bench/worker/buffers.hpp"
#include "tools/bench/worker/counting.hpp"

namespace softhca::bench {
namespace {

/// Two processes that have just woken each other often share a core, for longer than a measurement
/// lasts. So each waits for the other on a core of its own, and is then free to leave it.
void start_apart(const Line& partner, std::uint32_t seat) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return partner.meet();
    cpu_set_t chosen{};
    for (int cpu = 0, skip = static_cast<int>(seat) % CPU_COUNT(&allowed); skip >= 0; ++cpu) {
        if (CPU_ISSET(cpu, &allowed) && skip-- == 0) CPU_SET(cpu, &chosen);
    }
    sched_setaffinity(0, sizeof chosen, &chosen);
    partner.meet();
    sched_setaffinity(0, sizeof allowed, &allowed);
}

std::unique_ptr<Contender> connect_contender(const Workplace& place) {
    if (place.role.counts_costs) start_counting(place.scoreboard.tally);
    if (place.role.setup.stack == Stack::tcp) return connect_tcp(place);
    return place.role.setup.stack == Stack::softhca ? connect_verbs(place) : connect_carrier(place);
}

class Worker {
public:
    Worker(const Role& role, Scoreboard& scoreboard)
        : role_(role), scoreboard_(scoreboard), round_trips_(leads() ? most_round_trips : 0) {}

    Sample measure(const Job& job) {
        Job warm_up = job;
        warm_up.length /= 4;
        run(warm_up, 2 * role_.setup.queue_pairs);
        return run(job, 1);
    }

private:
    static constexpr std::size_t most_round_trips = 1 << 20;  ///< the latest are kept
    static constexpr std::chrono::milliseconds settling_time{2};

    bool leads() const { return role_.side() == 0; }

    /// Starts and ends with nothing in flight.
    Sample run(const Job& job, std::uint64_t fewest_messages) {
        cargo_.load(job);
        contender_->begin(job);
        if (leads()) scoreboard_.total = std::numeric_limits<std::uint64_t>::max();
        start_apart(partner_, role_.seat);
        // Until the target has gone to sleep, its device's thread would be woken on our core.
        if (leads() && job.has_passive_target()) std::this_thread::sleep_for(settling_time);

        Sample sample = leads() ? lead(job, fewest_messages) : follow(job);
        const std::uint64_t messages = sample.messages + partner_.trade(sample.messages);
        sample.end = Clock::now();
        cargo_.check(job, messages);
        if (leads() && job.pattern != Pattern::stream) {
            const auto kept = std::span(round_trips_).first(std::min(messages, most_round_trips));
            sample.median_round_trip = percentile(kept, 50);
            sample.p99_round_trip = percentile(kept, 99);
        }
        return sample;
    }

    Sample lead(const Job& job, std::uint64_t fewest_messages) {
        const Tally& tally = scoreboard_.tally;
        const std::uint64_t allocations = tally.allocations;
        const std::uint64_t system_calls = tally.system_calls;
        Sample sample{.start = Clock::now()};
        // Short messages are sent in bursts, to spare them the clock.
        const std::uint64_t step = job.pattern == Pattern::stream && job.size <= 4096 ? 32 : 1;

        Clock::time_point now = sample.start;
        for (bool is_last = false; !is_last; sample.messages += step) {
            is_last = now - sample.start >= job.length && sample.messages >= fewest_messages;
            if (is_last) scoreboard_.total = sample.messages + step;
            now = job.pattern == Pattern::stream
                      ? send_burst(step)
                      : time_round_trip(job, now, round_trips_[sample.messages % most_round_trips]);
        }
        contender_->flush();

        if (!role_.counts_costs) return sample;
        sample.allocations = tally.allocations - allocations;
        if (!tally.misses_system_calls) sample.system_calls = tally.system_calls - system_calls;
        return sample;
    }

    Clock::time_point send_burst(std::uint64_t count) {
        for (; count > 0; --count) contender_->send();
        return Clock::now();
    }

    /// Each starts where the last has ended, so that no time goes uncounted but the think time.
    Clock::time_point time_round_trip(const Job& job, Clock::time_point start,
                                      double& microseconds) {
        for (const auto ready = start + job.think_time; start < ready;) start = Clock::now();
        contender_->send();
        job.pattern == Pattern::ping_pong ? contender_->receive() : contender_->flush();
        const Clock::time_point end = Clock::now();
        microseconds = std::chrono::duration<double, std::micro>(end - start).count();
        return end;
    }

    Sample follow(const Job& job) {
        if (job.has_passive_target()) return {};
        for (std::uint64_t received = 0; received < scoreboard_.total; ++received) {
            contender_->receive();
            if (job.pattern == Pattern::ping_pong) contender_->send();
        }
        contender_->flush();
        return {};
    }

    const Role role_;
    Scoreboard& scoreboard_;
    const Line partner_{os::Descriptor(role_.partner_socket)};
    Cargo cargo_{role_};
    const Workplace place_{role_, partner_, scoreboard_, cargo_.outbox(), cargo_.inbox()};
    std::unique_ptr<Contender> contender_ = connect_contender(place_);
    std::vector<double> round_trips_;
};

}  // namespace

void work(os::Descriptor conductor) {
    const Line line(std::move(conductor));
    const auto role = line.receive<Role>();
    const os::Mapping scoreboard(os::Descriptor(role.scoreboard_file), sizeof(Scoreboard));
    std::optional<Worker> worker;
    try {
        worker.emplace(role, *scoreboard.as<Scoreboard>());
        for (Sample sample;; sample = worker->measure(line.receive<Job>())) line.send(sample);
    } catch (const HungUp&) {
        // Whoever went knows why. The conductor ends this process, and must not blame it.
        for (;;) pause();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        std::_Exit(EXIT_FAILURE);
    }
}

}  // namespace softhca::bench
