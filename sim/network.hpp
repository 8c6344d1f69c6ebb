#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "sim/switch.hpp"
#include "transport/frame_sink.hpp"
#include "transport/time.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::sim {

using transport::Bytes;
using transport::Frame;
using transport::FrameSink;
using transport::IpAddress;
using transport::Opcode;
using transport::Packet;

/// Returns a number in [0, 1). Unlike the standard's distributions, it is the same with every
/// library.
inline double draw_uniform(std::mt19937_64& random) {
    return static_cast<double>(random() >> 11) * 0x1p-53;
}

/// An adapter that is attached to the network.
class Nic {
public:
    virtual void receive(const Frame& frame) = 0;
    virtual void transmit(FrameSink& sink) = 0;
    virtual Time next_tick() const = 0;
    virtual void tick(Time now) = 0;

protected:
    ~Nic() = default;
};

struct Conditions {
    Duration latency = std::chrono::microseconds(1);  ///< from one NIC to another
    Duration burst{1};                      ///< frames arrive together, at multiples of this
    std::size_t max_in_flight = unlimited;  ///< frames, for each NIC

    double line_rate = 0;                       ///< of each NIC, in bits a second; 0 for unlimited
    std::optional<SwitchConfig> switch_config;  ///< if set, all frames cross a switch

    // The share of frames that each fault hits.
    double drop = 0;
    double corrupt = 0;
    double duplicate = 0;
    double reorder = 0;
    Duration longest_delay = std::chrono::microseconds(20);  ///< of reordered frames and copies
};

enum class FrameOutcome : std::uint8_t { delivered, dropped, corrupted, duplicated, reordered };

/// A frame as a capture at its sender would show it.
struct SentFrame {
    Time time;
    const Nic* from = nullptr;
    Packet packet;
    std::size_t payload_size = 0;
    std::size_t frame_size = 0;
    FrameOutcome outcome = FrameOutcome::delivered;
};

struct NetworkCounts {
    std::uint64_t sent_bytes = 0;  ///< that have reached the switch
    std::uint64_t drops = 0;
    std::uint64_t overflows = 0;  ///< the drops of frames that found a queue full
    std::uint64_t marks = 0;
    std::uint64_t pauses = 0;
    std::uint64_t longest_queue = 0;  ///< in bytes
};

/// Carries real frames between NICs, in virtual time. One seed always gives the same run.
class Network {
public:
    /// Chooses a frame's outcome before the random faults apply. It may also change the headers.
    using Script = std::function<FrameOutcome(Packet&)>;

    explicit Network(std::uint64_t seed = 1) : random_(seed) {}

    Conditions conditions;
    bool keeps_log = true;
    NetworkCounts counts;

    void attach(Nic& nic, const IpAddress& address);
    /// The NIC stops sending, and frames for it are discarded.
    void detach(const Nic& nic);

    void script(Script script) { scripts_.push_back(std::move(script)); }
    void apply_to_first(Opcode opcode, FrameOutcome outcome, std::size_t count = 1);
    void drop_first(Opcode opcode, std::size_t count = 1);
    void drop_first(Opcode opcode, transport::Psn psn);

    /// Delivers a frame that no NIC sent. No fault applies to it, and it is not logged.
    void inject(const transport::Route& route, const Packet& packet, Bytes payload = {});
    void after(Duration delay, std::function<void()> action);

    Time now() const { return now_; }
    void run_for(Duration length);
    /// Throws if the NICs never become idle.
    void run_until_idle();

    const std::vector<SentFrame>& log() const { return log_; }
    std::uint64_t longest_queue() const { return switch_.longest_queue(now_); }

private:
    using Datagram = std::vector<std::uint8_t>;

    struct Port final : FrameSink {
        Port(Network& owner, Nic& attached, const IpAddress& at)
            : network(owner), nic(&attached), address(at) {}

        std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
        void commit() override { network.send(*this, std::move(reserved)); }

        Network& network;
        Nic* nic;
        IpAddress address;
        std::size_t in_flight = 0;
        Datagram reserved;
        std::optional<transport::Bottleneck> link;
        Time idle_at;
        // Priority flow control
        std::size_t held_bytes = 0;
        bool is_pause_sent = false;
        bool is_paused = false;  ///< follows is_pause_sent, after the link's delay
    };

    struct InFlightFrame {
        Port* from;
        IpAddress destination;
        Datagram datagram;
        FrameOutcome outcome;
        std::size_t log_index;
    };

    void run_until(Time end);
    void send(Port& from, Datagram datagram);
    void pass_switch(InFlightFrame frame);
    void account_for_pause(Port& sender, std::size_t size, Time until);
    void send_pause(Port& sender, bool pauses_it);
    void schedule_arrival(InFlightFrame frame, Time due);
    FrameOutcome draw_outcome();
    Time arrival(Time due) const;
    void deliver_at(Time time, Datagram datagram);
    void deliver(Bytes datagram);

    std::mt19937_64 random_;
    Time now_ = Time{} + std::chrono::hours(1);
    std::deque<Port> ports_;
    Switch switch_;
    std::multimap<Time, std::function<void()>> events_;
    std::vector<Script> scripts_;
    std::vector<SentFrame> log_;
};

}  // namespace softhca::sim
