#include "tools/bench/worker/worker.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <limits>
#include <thread>
#include <vector>

#include "tools/bench/worker/backend.hpp"
#include "tools/bench/worker/buffers.hpp"
#include "tools/bench/worker/counting.hpp"
#include "tools/common/statistics.hpp"

namespace softhca::bench {
namespace {

/// Two processes that have just woken each other often share a core, for longer than a measurement
/// lasts. So each waits for the other on a core of its own, and is then free to leave it.
void start_on_separate_cores(const Channel& peer, std::uint32_t index) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return peer.barrier();
    cpu_set_t chosen{};
    for (int cpu = 0, skip = static_cast<int>(index) % CPU_COUNT(&allowed); skip >= 0; ++cpu) {
        if (CPU_ISSET(cpu, &allowed) && skip-- == 0) CPU_SET(cpu, &chosen);
    }
    sched_setaffinity(0, sizeof chosen, &chosen);
    peer.barrier();
    sched_setaffinity(0, sizeof allowed, &allowed);
}

std::unique_ptr<Backend> connect_backend(const BackendEnvironment& environment) {
    if (environment.config.counts_costs) start_counting(environment.pair_state.costs);
    if (environment.config.setup.stack == Stack::tcp) return connect_tcp(environment);
    return environment.config.setup.stack == Stack::softhca ? connect_verbs(environment)
                                                            : connect_carrier(environment);
}

class Worker {
public:
    Worker(const WorkerConfig& config, PairState& pair_state)
        : config_(config), pair_state_(pair_state), round_trips_(leads() ? most_round_trips : 0) {}

    Sample measure(const Job& job) {
        Job warm_up = job;
        warm_up.length /= 4;
        run(warm_up, 2 * config_.setup.queue_pairs);
        return run(job, 1);
    }

private:
    static constexpr std::size_t most_round_trips = 1 << 20;  ///< the latest are kept
    static constexpr std::chrono::milliseconds time_to_fall_asleep{2};

    bool leads() const { return config_.side() == 0; }

    /// Runs a job once. Nothing is in flight before or after.
    Sample run(const Job& job, std::uint64_t fewest_messages) {
        buffers_.load(job);
        backend_->begin(job);
        if (leads()) pair_state_.total = std::numeric_limits<std::uint64_t>::max();
        start_on_separate_cores(peer_, config_.index);
        // Let the passive target fall asleep first, or its progress thread would be woken on our
        // core.
        if (leads() && job.has_passive_target()) std::this_thread::sleep_for(time_to_fall_asleep);

        Sample sample = leads() ? lead(job, fewest_messages) : follow(job);
        const std::uint64_t messages = sample.messages + peer_.exchange(sample.messages);
        sample.end = Clock::now();
        buffers_.check(job, messages);
        if (leads() && job.pattern != Pattern::stream) {
            const auto kept = std::span(round_trips_).first(std::min(messages, most_round_trips));
            sample.median_round_trip = common::percentile(kept, 50);
            sample.p99_round_trip = common::percentile(kept, 99);
        }
        return sample;
    }

    Sample lead(const Job& job, std::uint64_t fewest_messages) {
        const CostCounters& costs = pair_state_.costs;
        const std::uint64_t allocations = costs.allocations;
        const std::uint64_t system_calls = costs.system_calls;
        Sample sample{.start = Clock::now()};
        // Short messages are sent in bursts, so that the clock is not read for each.
        const std::uint64_t step = job.pattern == Pattern::stream && job.size <= 4096 ? 32 : 1;

        Clock::time_point now = sample.start;
        for (bool is_last = false; !is_last; sample.messages += step) {
            is_last = now - sample.start >= job.length && sample.messages >= fewest_messages;
            if (is_last) pair_state_.total = sample.messages + step;
            now = job.pattern == Pattern::stream
                      ? send_burst(step)
                      : time_round_trip(job, now, round_trips_[sample.messages % most_round_trips]);
        }
        backend_->flush();

        if (!config_.counts_costs) return sample;
        sample.allocations = costs.allocations - allocations;
        if (!costs.misses_system_calls) sample.system_calls = costs.system_calls - system_calls;
        return sample;
    }

    Clock::time_point send_burst(std::uint64_t count) {
        for (; count > 0; --count) backend_->send();
        return Clock::now();
    }

    /// A round trip starts when the previous one ended, so that only the think time goes
    /// unmeasured.
    Clock::time_point time_round_trip(const Job& job, Clock::time_point start,
                                      double& microseconds) {
        for (const auto ready = start + job.think_time; start < ready;) start = Clock::now();
        backend_->send();
        job.pattern == Pattern::ping_pong ? backend_->receive() : backend_->flush();
        const Clock::time_point end = Clock::now();
        microseconds = std::chrono::duration<double, std::micro>(end - start).count();
        return end;
    }

    Sample follow(const Job& job) {
        if (job.has_passive_target()) return {};
        for (std::uint64_t received = 0; received < pair_state_.total; ++received) {
            backend_->receive();
            if (job.pattern == Pattern::ping_pong) backend_->send();
        }
        backend_->flush();
        return {};
    }

    const WorkerConfig config_;
    PairState& pair_state_;
    const Channel peer_{os::Descriptor(config_.peer_socket)};
    Buffers buffers_{config_};
    const BackendEnvironment environment_{config_, peer_, pair_state_, buffers_.send_buffer(),
                                          buffers_.receive_buffer()};
    std::unique_ptr<Backend> backend_ = connect_backend(environment_);
    std::vector<double> round_trips_;
};

}  // namespace

void run_worker(os::Descriptor runner) {
    const Channel channel(std::move(runner));
    const auto config = channel.receive<WorkerConfig>();
    const os::Mapping pair_state(os::Descriptor(config.pair_state_file), sizeof(PairState));
    std::optional<Worker> worker;
    try {
        worker.emplace(config, *pair_state.as<PairState>());
        for (Sample sample;; sample = worker->measure(channel.receive<Job>())) channel.send(sample);
    } catch (const PeerClosed&) {
        // The process that closed the channel reports the cause. Wait for the runner to end this
        // one, since an exit would be reported as the failure.
        for (;;) pause();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        std::_Exit(EXIT_FAILURE);
    }
}

}  // namespace softhca::bench
