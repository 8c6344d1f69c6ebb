#include "tools/cli/map/prober.hpp"

#include <algorithm>

#include "device/mad/management_port.hpp"
#include "os/log.hpp"
#include "os/poller.hpp"

namespace softhca::cli {
namespace {

namespace mad = transport::mad;
using namespace std::chrono_literals;
using ProbeClock = std::chrono::steady_clock;

mad::Address destination_of(const Path& path) {
    if (path.from->switch_port != 0) return {.lid = path.to->lid};
    // Use GID 0 where the address is ambiguous or out of reach: every default adapter has
    // 127.0.0.1, and IPv4 does not reach IPv6.
    const bool needs_link_local =
        path.from->link == fabric::LinkKind::shm &&
        (path.to->is_foreign || path.address.is_v4() != path.from->address.is_v4());
    mad::Address address = mad::Address::of(needs_link_local ? path.to->first_gid : path.address);
    address.gid_index = needs_link_local ? 0 : 1;
    return address;
}

/// The open ports of one measurement, and the probes that they have sent.
class ProbeRound {
public:
    void open(std::uint64_t guid, device::ProcessState& process_state) {
        Source& source = sources_.try_emplace(guid, process_state).first->second;
        poller_.watch(source.port.descriptor());
        by_descriptor_[source.port.descriptor()] = &source;
    }

    void probe(Path& path) {
        const auto source = sources_.find(path.from->guid);
        if (source == sources_.end()) return;
        const auto transaction = static_cast<std::uint32_t>(probes_.size());
        const mad::Message request{{.agent = source->second.agent,
                                    .timeout_ms = mad_timeout_ms,
                                    .address = destination_of(path)},
                                   mad::echo::request(transaction)};
        const auto start = ProbeClock::now();
        probes_.push_back({&path, start});
        ++path.sent;
        ++unanswered_;
        source->second.port.send(request);

        // Wait for each answer, so that the round trip includes no queueing. The waits share a
        // budget, so that many dead paths do not add up to a long time.
        const auto is_answered = [&] { return probes_.back().path == nullptr; };
        if (path.is_over_udp()) return receive_until(start + udp_pause, is_answered);
        const auto pause = std::min<ProbeClock::duration>(1ms, pause_budget_);
        receive_until(start + pause, is_answered);
        if (!is_answered()) pause_budget_ -= pause;
    }

    void await_answers(ProbeClock::duration timeout) {
        receive_until(ProbeClock::now() + timeout, [&] { return unanswered_ == 0; });
    }

    void await_expected(std::span<const Path> paths, ProbeClock::duration timeout) {
        const auto is_awaited = [](const Path& path) {
            return path.is_expected && path.sent != 0 && !path.answers();
        };
        receive_until(ProbeClock::now() + timeout,
                      [&] { return std::ranges::none_of(paths, is_awaited); });
    }

private:
    /// Longer than a round lasts. The round has its own deadlines, which saves a time-out message
    /// for each lost probe.
    static constexpr std::uint32_t mad_timeout_ms = 10'000;
    /// While ARP fails for an unused address, the kernel holds the datagram for 3 s and charges it
    /// to the port's socket. About 330 of them fill the send buffer and block all other datagrams.
    static constexpr auto udp_pause = 12ms;

    struct Source {
        explicit Source(device::ProcessState& process_state)
            : port(process_state, process_state.view().devices[0]),
              agent(port.add_agent(mad::echo::client)) {}

        device::mad::ManagementPort port;
        mad::AgentId agent;
    };

    struct Probe {
        Path* path;  ///< null once it is answered
        ProbeClock::time_point start;
    };

    void receive_until(ProbeClock::time_point deadline, const auto& is_done) {
        while (!is_done()) {
            const auto left = std::max<ProbeClock::duration>(deadline - ProbeClock::now(), 0s);
            bool has_received = false;
            poller_.wait(left, [&](int descriptor) {
                const auto now = ProbeClock::now();
                if (const auto message = by_descriptor_.at(descriptor)->port.receive()) {
                    take(*message, now);
                    has_received = true;
                }
            });
            if (!has_received && ProbeClock::now() >= deadline) return;
        }
    }

    /// Records an answer. Any response counts: another vendor's adapter replies that it lacks the
    /// class.
    void take(const mad::Message& message, ProbeClock::time_point now) {
        if (message.envelope.status != 0 || message.bytes.size() < mad::Header::size) return;
        const auto index = static_cast<std::uint32_t>(mad::Header::of(message.bytes).transaction);
        if (index >= probes_.size() || probes_[index].path == nullptr) return;
        Path& path = *std::exchange(probes_[index].path, nullptr);
        --unanswered_;
        auto identity = mad::echo::identity_in(message.bytes);
        // Ignore an answer from the wrong adapter. A probe for one that has no LID yet returns to
        // its sender.
        if (path.to != nullptr && identity && identity->guid != path.to->guid) return;
        path.round_trips.emplace_back(now - probes_[index].start);
        if (!path.identity) path.identity = std::move(identity);
    }

    os::Poller poller_;
    std::map<std::uint64_t, Source> sources_;  ///< by GUID
    std::map<int, Source*> by_descriptor_;
    std::vector<Probe> probes_;  ///< by transaction
    std::size_t unanswered_ = 0;
    ProbeClock::duration pause_budget_ = 50ms;  ///< for waits that get no answer
};

}  // namespace

Prober::Prober(const fabric::Settings& settings)
    : settings_{.folder = settings.folder, .shared = settings.shared} {}

Prober::~Prober() = default;

void Prober::forget(std::uint64_t guid) {
    process_states_.erase(guid);
}

device::ProcessState* Prober::process_state_for(const Node& node) {
    if (node.is_foreign) return nullptr;
    std::unique_ptr<device::ProcessState>& process_state = process_states_[node.guid];
    if (!process_state) {
        fabric::Settings settings = settings_;
        if (!node.is_default) settings.addresses = {{node.address}};
        process_state = std::make_unique<device::ProcessState>(std::move(settings));
    }
    return process_state.get();
}

void Prober::measure(std::span<Path> paths, Options probing) {
    // A ProcessState keeps any network port that it has used, so those are destroyed after the
    // round.
    std::vector<std::unique_ptr<device::ProcessState>> on_network;
    ProbeRound round;
    const Node* latest = nullptr;
    for (const Path& path : paths) {
        if (path.from == std::exchange(latest, path.from)) continue;
        try {
            device::ProcessState* process_state = process_state_for(*latest);
            if (process_state == nullptr) continue;
            if (latest->link != fabric::LinkKind::shm) {
                on_network.push_back(std::move(process_states_[latest->guid]));
            }
            round.open(latest->guid, *process_state);
        } catch (const os::Error& error) {
            forget(latest->guid);
            if (!warned_of_.insert(latest->guid).second) continue;
            os::warn(os::text("softhca: cannot probe from ", latest->address, ": ", error.what()));
        }
    }

    for (Path& path : paths) round.probe(path);
    round.await_answers(probing.timeout / 5);
    for (Path& path : paths) {
        const unsigned more = path.answers() ? probing.samples - 1 : path.retries;
        for (unsigned i = 0; i < more; ++i) round.probe(path);
    }
    round.await_answers(probing.timeout);
    round.await_expected(paths, longest_round_trip - probing.timeout);
    for (Path& path : paths) std::ranges::sort(path.round_trips);
}

}  // namespace softhca::cli
