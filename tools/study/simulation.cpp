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
        sim::Network& network;
        const Scenario& run;
        const transport::Design& design;
        const Timeline& timeline;
    };

    Flow(const Setting& setting, const FlowPlan& plan, ModelHost& from, ModelHost& to,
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

    void reset_statistics() {
        outcome_ = {};
        requester_.counts = responder_.counts = {};
    }

    double unfinished() const {
        return static_cast<double>(is_endless() ? in_flight_.size() : plan_.messages - completed_);
    }
    DeliveredBytes delivered() const { return meter_.total(); }

    /// Returns the outcome without `bytes`, which Simulation::add_goodput fills in.
    FlowOutcome outcome() {
        const Time now = setting_.network.now();
        for (const Time posted : in_flight_) outcome_.waits.push_back(now - posted);
        if (!in_flight_.empty()) {
            outcome_.stall_time = now - std::max({in_flight_.front(), requester_.last_received,
                                                  responder_.last_received});
        }
        outcome_.from = from_.number();
        outcome_.to = plan_.receiver;
        outcome_.is_repeating = meter_.is_repeating();
        outcome_.unfinished = unfinished();
        outcome_.is_endless = is_endless();
        outcome_.counts = requester_.counts;
        // For reads, the responder gets them.
        outcome_.counts.notifications += responder_.counts.notifications;
        outcome_.has_failed = requester_.endpoint() == nullptr;
        return std::exchange(outcome_, {});
    }

private:
    bool is_endless() const { return plan_.messages == sim::unlimited; }

    transport::Attributes attributes(const ModelHost& own, const ModelHost& peer) const {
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
        delay += std::chrono::round<Duration>(plan_.gap * -std::log1p(-sim::draw_uniform(random_)));
        setting_.network.after(delay, [this, size] {
            in_flight_.push_back(setting_.network.now());
            requester_.post({.operation = plan_.operation, .signaled = true}, size);
            from_.wake();
        });
    }

    void complete(const transport::Completion& /*completion*/) {
        const Time now = setting_.network.now();
        outcome_.times.push_back(now - in_flight_.front());
        outcome_.last_completion = now - setting_.timeline.whole.begin;
        in_flight_.pop_front();
        ++completed_;
        plan_message({});
    }

    Setting setting_;
    const FlowPlan& plan_;
    ModelHost& from_;
    /// Each flow has its own generator, so that every run of a sweep sends the same messages.
    std::mt19937_64 random_;
    GoodputMeter meter_;
    ModelQp requester_;
    ModelQp responder_;
    std::size_t planned_ = 0;
    std::size_t completed_ = 0;
    std::deque<Time> in_flight_;  ///< when each was posted
    FlowOutcome outcome_;
};

class Simulation {
public:
    explicit Simulation(const Scenario& run)
        : run_(run), design_(run.design()), network_(run.seed) {
        network_.keeps_log = false;
        network_.conditions = {.latency = 2 * run.delay,
                               .line_rate = run.switch_config.rate,
                               .switch_config = run.switch_config,
                               .drop = run.loss};
        if (run.drop_every != 0) {
            network_.script(
                [every = run.drop_every, seen = 0UL](const transport::Packet& packet) mutable {
                    const bool is_data = packet.opcode != Opcode::acknowledge &&
                                         packet.service != transport::Service::cnp;
                    return is_data && ++seen % every == 0 ? sim::FrameOutcome::dropped
                                                          : sim::FrameOutcome::delivered;
                });
        }
        std::mt19937_64 seeds(~run.seed);
        for (const FlowPlan& plan : run.flows) {
            for (const std::uint32_t sender : plan.senders) {
                flows_.emplace_back(Flow::Setting{network_, run, design_, timeline_}, plan,
                                    host(sender), host(plan.receiver), seeds());
            }
        }
    }

    Outcome run() {
        Outcome outcome{.measured = run_.duration - run_.warm_up};

        network_.after(run_.warm_up, [&] {
            outcome.in_warm_up =
                std::exchange(network_.counts, {.longest_queue = network_.longest_queue()});
            for (Flow& flow : flows_) flow.reset_statistics();
        });
        run_and_sample(outcome);
        outcome.network = network_.counts;
        for (Flow& flow : flows_) outcome.flows.push_back(flow.outcome());
        add_goodput(outcome);
        return outcome;
    }

private:
    ModelHost& host(std::uint32_t number) {
        return hosts_.try_emplace(number, network_, number).first->second;
    }

    /// Runs the network for the whole duration, and samples its queues.
    void run_and_sample(Outcome& outcome) {
        constexpr int samples = Timeline::samples;
        constexpr int readings_in_sample = 50;
        int measured_readings = 0;
        for (int sample = 1, readings = 0; sample <= samples; ++sample) {
            double queue = 0;
            while (readings < sample * readings_in_sample) {
                const Duration elapsed =
                    run_.duration * ++readings / (samples * readings_in_sample);
                network_.run_for(start_ + elapsed - network_.now());
                const auto longest = static_cast<double>(network_.longest_queue());
                queue += longest / readings_in_sample;
                if (elapsed <= run_.warm_up) continue;
                outcome.mean_queue += (longest - outcome.mean_queue) / ++measured_readings;
            }
            double unfinished = 0;
            for (const Flow& flow : flows_) unfinished += flow.unfinished();
            outcome.samples.push_back({.time = seconds_in(network_.now() - start_),
                                       .queue = queue,
                                       .unfinished = unfinished});
        }
    }

    /// Adds the goodput. It first runs for one more frame time, since a frame that was arriving at
    /// the end counts in part.
    void add_goodput(Outcome& outcome) {
        const Duration frame_time =
            transport::time_on_wire(run_.largest_frame(), run_.switch_config.rate);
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
    sim::Network network_;
    Time start_ = network_.now();
    Timeline timeline_{.whole = {start_, start_ + run_.duration},
                       .measured = {start_ + run_.warm_up, start_ + run_.duration}};
    std::map<std::uint32_t, ModelHost> hosts_;
    std::deque<Flow> flows_;
};

}  // namespace

Outcome simulate(const Scenario& run) {
    return Simulation(run).run();
}

}  // namespace softhca::study
