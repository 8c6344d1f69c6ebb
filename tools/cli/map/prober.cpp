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
    // Every default adapter has 127.0.0.1, and IPv4 does not reach IPv6, but GID 0 always serves.
    const bool needs_link_local =
        path.from->link == device::LinkKind::shm &&
        (path.to->is_foreign || path.address.is_v4() != path.from->address.is_v4());
    mad::Address address = mad::Address::of(needs_link_local ? path.to->first_gid : path.address);
    address.gid_index = needs_link_local ? 0 : 1;
    return address;
}

/// The open ports of one measurement, and the probes that they have sent.
class Volley {
public:
    void open(std::uint64_t guid, device::Attachment& attachment) {
        auto source = std::make_unique<Source>(attachment);
        poller_.watch(source->port.descriptor());
        by_descriptor_[source->port.descriptor()] = source.get();
        sources_[guid] = std::move(source);
    }

    void probe(Path& path) {
        const auto source = sources_.find(path.from->guid);
        if (source == sources_.end()) return;
        const auto transaction = static_cast<std::uint32_t>(probes_.size());
        const mad::Message request{{.agent = source->second->agent,
                                    .timeout_ms = outlasting_timeout_ms,
                                    .address = destination_of(path)},
                                   mad::echo::request(transaction)};
        const auto start = ProbeClock::now();
        probes_.push_back({&path, start});
        ++path.sent;
        ++unanswered_;
        source->second->port.send(request);

        // One probe at a time measures the path and not a queue, but dead paths must not add up.
        const auto is_answered = [&] { return probes_.back().path == nullptr; };
        if (path.is_over_udp()) return listen_until(start + udp_pause, is_answered);
        const auto pause = std::min<ProbeClock::duration>(1ms, leisure_);
        listen_until(start + pause, is_answered);
        if (!is_answered()) leisure_ -= pause;
    }

    void await_answers(ProbeClock::duration patience) {
        listen_until(ProbeClock::now() + patience, [&] { return unanswered_ == 0; });
    }

    void await_expected(std::span<const Path> paths, ProbeClock::duration patience) {
        const auto is_owed = [](const Path& path) {
            return path.is_expected && path.sent != 0 && !path.answers();
        };
        listen_until(ProbeClock::now() + patience,
                     [&] { return std::ranges::none_of(paths, is_owed); });
    }

private:
    /// We keep the time ourselves, which spares a message for each lost probe.
    static constexpr std::uint32_t outlasting_timeout_ms = 10'000;
    /// For 3 s the kernel keeps a frame for an address that is nobody's, at the cost of the port's
    /// socket. Some 330 fill that, and then no other datagram gets out.
    static constexpr auto udp_pause = 12ms;

    struct Source {
        explicit Source(device::Attachment& attachment)
            : port(attachment, attachment.view().devices[0]),
              agent(port.add_agent(mad::echo::client)) {}

        device::mad::Port port;
        mad::AgentId agent;
    };

    struct Probe {
        Path* path;  ///< null once it is answered
        ProbeClock::time_point start;
    };

    void listen_until(ProbeClock::time_point deadline, const auto& is_done) {
        while (!is_done()) {
            const auto left = std::max<ProbeClock::duration>(deadline - ProbeClock::now(), 0s);
            bool has_heard = false;
            poller_.wait(left, [&](int descriptor) {
                const auto now = ProbeClock::now();
                if (const auto message = by_descriptor_.at(descriptor)->port.receive()) {
                    take(*message, now);
                    has_heard = true;
                }
            });
            if (!has_heard && ProbeClock::now() >= deadline) return;
        }
    }

    /// Any response will do: an adapter that is not softhca says that it lacks the class.
    void take(const mad::Message& message, ProbeClock::time_point now) {
        if (message.envelope.status != 0 || message.bytes.size() < mad::Header::size) return;
        const auto index = static_cast<std::uint32_t>(mad::Header::of(message.bytes).transaction);
        if (index >= probes_.size() || probes_[index].path == nullptr) return;
        Path& path = *std::exchange(probes_[index].path, nullptr);
        --unanswered_;
        auto identity = mad::echo::identity_in(message.bytes);
        // Another may answer in an adapter's place: for one with no LID yet, the sender itself.
        if (path.to != nullptr && identity && identity->guid != path.to->guid) return;
        path.round_trips.emplace_back(now - probes_[index].start);
        if (!path.identity) path.identity = std::move(identity);
    }

    os::Poller poller_;
    std::map<std::uint64_t, std::unique_ptr<Source>> sources_;  ///< by GUID
    std::map<int, Source*> by_descriptor_;
    std::vector<Probe> probes_;  ///< by transaction
    std::size_t unanswered_ = 0;
    ProbeClock::duration leisure_ = 50ms;  ///< for waiting in vain between probes
};

}  // namespace

Prober::Prober(const device::Settings& settings)
    : settings_{.folder = settings.folder, .shared = settings.shared} {}

Prober::~Prober() = default;

void Prober::forget(std::uint64_t guid) {
    attachments_.erase(guid);
}

device::Attachment* Prober::attachment_to(const Node& node) {
    if (node.is_foreign) return nullptr;
    std::unique_ptr<device::Attachment>& attachment = attachments_[node.guid];
    if (!attachment) {
        device::Settings settings = settings_;
        if (!node.is_default) settings.addresses = {{node.address}};
        attachment = std::make_unique<device::Attachment>(std::move(settings));
    }
    return attachment.get();
}

void Prober::measure(std::span<Path> paths, Effort effort) {
    // An attachment that has used a network port keeps it, so it goes after the volley.
    std::vector<std::unique_ptr<device::Attachment>> on_network;
    Volley volley;
    const Node* latest = nullptr;
    for (const Path& path : paths) {
        if (path.from == std::exchange(latest, path.from)) continue;
        try {
            device::Attachment* attachment = attachment_to(*latest);
            if (attachment == nullptr) continue;
            if (latest->link != device::LinkKind::shm) {
                on_network.push_back(std::move(attachments_[latest->guid]));
            }
            volley.open(latest->guid, *attachment);
        } catch (const os::Error& error) {
            forget(latest->guid);
            if (!warned_of_.insert(latest->guid).second) continue;
            os::warn(os::text("softhca: cannot probe from ", latest->address, ": ", error.what()));
        }
    }

    for (Path& path : paths) volley.probe(path);
    volley.await_answers(effort.patience / 5);
    for (Path& path : paths) {
        const unsigned more = path.answers() ? effort.samples - 1 : path.retries;
        for (unsigned i = 0; i < more; ++i) volley.probe(path);
    }
    volley.await_answers(effort.patience);
    volley.await_expected(paths, longest_round_trip - effort.patience);
    for (Path& path : paths) std::ranges::sort(path.round_trips);
}

}  // namespace softhca::cli
