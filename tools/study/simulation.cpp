#include "tools/study/simulation.hpp"

#include <cmath>
#include <deque>
#include <map>

#include "transport/wire/ecn.hpp"

namespace softhca::study {
namespace {

/// A connection, and the application that keeps it busy.
class Flow {
public:
    struct Setting {
        Network& network;
        const Scenario& run;
        const transport::Design& design;
        const Timeline& timeline;
    };

    Flow(const Setting& setting, const FlowPlan& plan, Machine& from, Machine& to,
         std::uint64_t seed)
        : setting_(setting),
          plan_(plan),
          from_(from),
          random_(seed),
          meter_(setting.timeline),
          requester_(setting.network, attributes(from, to), plan.depth, meter_,
                     std::bind_front(&Flow::complete, this)),
          responder_(setting.network, attributes(to, from), 1, meter_, {}) {
        from.add(requester_);
        to.add(responder_);
        for (std::uint32_t i = 0; i < plan.depth; ++i) plan_message(plan.start);
    }

    void forget() {
        outcome_ = {};
        requester_.counts = responder_.counts = {};
    }

    double unfinished() const {
        return static_cast<double>(is_endless() ? under_way_.size() : plan_.messages - completed_);
    }
    DeliveredBytes delivered() const { return meter_.total(); }

    /// All but the bytes.
    FlowOutcome outcome() {
        const Time now = setting_.network.now();
        for (const Time posted : under_way_) outcome_.waits.push_back(now - posted);
        if (!under_way_.empty()) {
            outcome_.silence =
                now - std::max({under_way_.front(), requester_.last_heard, responder_.last_heard});
        }
        outcome_.is_repeating = meter_.is_repeating();
        outcome_.unfinished = unfinished();
        outcome_.is_endless = is_endless();
        outcome_.counts = requester_.counts;
        outcome_.counts.notifications += responder_.counts.notifications;  // of reads
        outcome_.has_failed = requester_.endpoint() == nullptr;
        return std::exchange(outcome_, {});
    }

private:
    bool is_endless() const { return plan_.messages == unlimited; }

    transport::Attributes attributes(const Machine& own, const Machine& peer) const {
        const auto ecn = setting_.design.congestion != nullptr ? transport::Ecn::capable
                                                               : transport::Ecn::incapable;
        return {.own_qp = own.next_qpn(),
                .design = &setting_.design,
                .route = transport::Route(
                    {own.address(), peer.address(), static_cast<std::uint8_t>(ecn)}),
                .remote_qp = peer.next_qpn(),
                .mtu = setting_.run.mtu,
                .window = setting_.design.window,
                .timeout = setting_.run.timeout,
                .retry_count = setting_.run.retries,
                .max_rd_atomic = transport::max_rd_atomic_limit,
                .max_dest_rd_atomic = transport::max_rd_atomic_limit,
                .allows_read = true,
                .allows_write = true};
    }

    void plan_message(Duration delay) {
        if (planned_++ >= plan_.messages) return;
        const std::uint32_t size = plan_.sizes[random_() % plan_.sizes.size()];
        delay += std::chrono::round<Duration>(plan_.gap * -std::log1p(-draw_uniform(random_)));
        setting_.network.after(delay, [this, size] {
            under_way_.push_back(setting_.network.now());
            requester_.post({.operation = plan_.operation, .signaled = true}, size);
            from_.wake();
        });
    }

    void complete(const transport::Completion& /*completion*/) {
        const Time now = setting_.network.now();
        outcome_.times.push_back(now - under_way_.front());
        outcome_.last_completion = now - setting_.timeline.whole.begin;
        under_way_.pop_front();
        ++completed_;
        plan_message({});
    }

    Setting setting_;
    const FlowPlan& plan_;
    Machine& from_;
    std::mt19937_64 random_;  ///< its own, so that every run of a sweep meets the same messages
    GoodputMeter meter_;
    ModelQp requester_;
    ModelQp responder_;
    std::size_t planned_ = 0;
    std::size_t completed_ = 0;
    std::deque<Time> under_way_;  ///< when each was posted
    FlowOutcome outcome_;
};

class Simulation {
public:
    explicit Simulation(const Scenario& run)
        : run_(run), design_(run.design()), network_(run.seed) {
        network_.keeps_log = false;
        network_.conditions = {.latency = 2 * run.delay,
                               .line_rate = run.fabric.rate,
                               .midway = run.fabric,
                               .drop = run.loss};
        if (run.drop_every != 0) {
            network_.script([every = run.drop_every, seen = 0UL](const Packet& packet) mutable {
                const bool is_data = packet.opcode != Opcode::acknowledge &&
                                     packet.service != transport::Service::cnp;
                return is_data && ++seen % every == 0 ? Fate::dropped : Fate::delivered;
            });
        }
        std::mt19937_64 seeds(~run.seed);
        for (const FlowPlan& plan : run.flows) {
            for (const std::uint32_t sender : plan.senders) {
                flows_.emplace_back(Flow::Setting{network_, run, design_, timeline_}, plan,
                                    machine(sender), machine(plan.receiver), seeds());
            }
        }
    }

    Outcome run() {
        Outcome outcome{.measured = run_.duration - run_.warm_up};
        NetworkCounts in_warm_up;
        network_.after(run_.warm_up, [&] {
            in_warm_up =
                std::exchange(network_.counts, {.longest_queue = network_.longest_queue()});
            for (Flow& flow : flows_) flow.forget();
        });
        follow(outcome);
        outcome.network = network_.counts;
        const auto has = [&](auto count) { return in_warm_up.*count + outcome.network.*count > 0; };
        outcome.symptoms = {.drops = has(&NetworkCounts::drops),
                            .overflows = has(&NetworkCounts::overflows),
                            .marks = has(&NetworkCounts::marks),
                            .pauses = has(&NetworkCounts::pauses)};
        auto flow = flows_.begin();
        for (const FlowPlan& plan : run_.flows) {
            for (const std::uint32_t sender : plan.senders) {
                FlowOutcome& added = outcome.flows.emplace_back(flow++->outcome());
                added.from = sender;
                added.to = plan.receiver;
            }
        }
        add_goodput(outcome);
        return outcome;
    }

private:
    Machine& machine(std::uint32_t number) {
        return machines_.try_emplace(number, network_, number).first->second;
    }

    /// Lets the time pass, and looks at the queues as it does.
    void follow(Outcome& outcome) {
        constexpr int samples = Timeline::samples;
        constexpr int looks_in_sample = 50;
        int measured_looks = 0;
        for (int sample = 1, looks = 0; sample <= samples; ++sample) {
            double queue = 0;
            while (looks < sample * looks_in_sample) {
                const Duration elapsed = run_.duration * ++looks / (samples * looks_in_sample);
                network_.run_for(start_ + elapsed - network_.now());
                const auto longest = static_cast<double>(network_.longest_queue());
                queue += longest / looks_in_sample;
                if (elapsed <= run_.warm_up) continue;
                outcome.mean_queue += (longest - outcome.mean_queue) / ++measured_looks;
            }
            double unfinished = 0;
            for (const Flow& flow : flows_) unfinished += flow.unfinished();
            outcome.samples.push_back({.time = seconds_in(network_.now() - start_),
                                       .queue = queue,
                                       .unfinished = unfinished});
        }
    }

    /// Runs on until the frames that were arriving at the end are whole: a part of each counts.
    void add_goodput(Outcome& outcome) {
        const Duration frame_time = transport::time_on_wire(run_.largest_frame(), run_.fabric.rate);
        network_.run_for(std::min(frame_time, run_.duration));
        for (auto measured = outcome.flows.begin(); const Flow& flow : flows_) {
            const DeliveredBytes delivered = flow.delivered();
            measured++->bytes = delivered.measured;
            for (const auto& [sample, bytes] : delivered.by_sample) {
                const Duration length = timeline_.start_of(sample + 1) - timeline_.start_of(sample);
                if (bytes > 0) outcome.samples[sample].goodput += 8 * bytes / seconds_in(length);
            }
        }
    }

    const Scenario& run_;
    transport::Design design_;
    Network network_;
    Time start_ = network_.now();
    Timeline timeline_{.whole = {start_, start_ + run_.duration},
                       .measured = {start_ + run_.warm_up, start_ + run_.duration}};
    std::map<std::uint32_t, Machine> machines_;
    std::deque<Flow> flows_;
};

}  // namespace

Outcome simulate(const Scenario& run) {
    return Simulation(run).run();
}

}  // namespace softhca::study
