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

namespace softhca::study {

using transport::Bytes;
using transport::Frame;
using transport::FrameSink;
using transport::IpAddress;
using transport::Opcode;
using transport::Packet;

/// In [0, 1), and unlike the standard's distributions the same with every library.
inline double draw_uniform(std::mt19937_64& random) {
    return static_cast<double>(random() >> 11) * 0x1p-53;
}

/// Whatever has an address on the network.
class Station {
public:
    virtual void receive(const Frame& frame) = 0;
    virtual void transmit(FrameSink& sink) = 0;
    virtual Time next_tick() const = 0;
    virtual void tick(Time now) = 0;

protected:
    ~Station() = default;
};

struct Conditions {
    Duration latency = std::chrono::microseconds(1);  ///< from station to station
    Duration burst{1};             ///< frames arrive together, at multiples of this
    std::size_t room = unlimited;  ///< frames that one station may have on their way

    double line_rate = 0;  ///< at which a station sends, in bits a second; 0 for at once
    std::optional<SwitchDesign> midway;  ///< a switch between any two stations

    // The share of frames that each fault strikes.
    double drop = 0;
    double corrupt = 0;
    double duplicate = 0;
    double reorder = 0;
    Duration longest_delay = std::chrono::microseconds(20);  ///< of reordered frames and copies
};

enum class Fate : std::uint8_t { delivered, dropped, corrupted, duplicated, reordered };

/// A frame as a capture at its sender would show it.
struct Sent {
    Time time;
    const Station* from = nullptr;
    Packet packet;
    std::size_t payload_size = 0;
    std::size_t frame_size = 0;
    Fate fate = Fate::delivered;
};

struct NetworkCounts {
    std::uint64_t sent_bytes = 0;  ///< that have reached the switch
    std::uint64_t drops = 0;
    std::uint64_t overflows = 0;  ///< the drops of frames that found a queue full
    std::uint64_t marks = 0;
    std::uint64_t pauses = 0;
    std::uint64_t longest_queue = 0;  ///< in bytes
};

/// Carries real frames between stations, in virtual time. One seed always gives the same run.
class Network {
public:
    /// Decides on a frame before chance does. It may also change the headers.
    using Script = std::function<Fate(Packet&)>;

    explicit Network(std::uint64_t seed = 1) : random_(seed) {}

    Conditions conditions;
    bool keeps_log = true;
    NetworkCounts counts;

    void attach(Station& station, const IpAddress& address);
    /// The station falls silent, and frames for it vanish.
    void detach(const Station& station);

    void script(Script script) { scripts_.push_back(std::move(script)); }
    void strike_first(Opcode opcode, Fate fate, std::size_t count = 1);
    void drop_first(Opcode opcode, std::size_t count = 1);
    void drop_first(Opcode opcode, transport::Psn psn);

    /// Sends a frame that no station made. It meets no fault, and is not logged.
    void inject(const transport::Route& route, const Packet& packet, Bytes payload = {});
    void after(Duration delay, std::function<void()> action);

    Time now() const { return now_; }
    void run_for(Duration length);
    /// Throws if the stations never come to rest.
    void run_until_idle();

    const std::vector<Sent>& log() const { return log_; }
    std::uint64_t longest_queue() const { return switch_.longest_queue(now_); }

private:
    using Datagram = std::vector<std::uint8_t>;

    struct Port final : FrameSink {
        Port(Network& owner, Station& attached, const IpAddress& at)
            : network(owner), station(&attached), address(at) {}

        std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
        void commit() override { network.carry(*this, std::move(reserved)); }

        Network& network;
        Station* station;
        IpAddress address;
        std::size_t in_flight = 0;
        Datagram reserved;
        std::optional<transport::Bottleneck> link;
        Time idle_at;
        // Priority flow control
        std::size_t held_bytes = 0;
        bool is_told_to_pause = false;
        bool is_paused = false;  ///< the word takes time to arrive
    };

    struct Transit {
        Port* from;
        IpAddress destination;
        Datagram datagram;
        Fate fate;
        std::size_t log_index;
    };

    void run_until(Time end);
    void carry(Port& from, Datagram datagram);
    void pass_switch(Transit transit);
    void hold(Port& sender, std::size_t size, Time until);
    void tell(Port& sender, bool is_to_pause);
    void finish(Transit transit, Time due);
    Fate draw_fate();
    Time arrival(Time due) const;
    void deliver_at(Time time, Datagram datagram);
    void deliver(Bytes datagram);

    std::mt19937_64 random_;
    Time now_ = Time{} + std::chrono::hours(1);
    std::deque<Port> ports_;
    Switch switch_;
    std::multimap<Time, std::function<void()>> events_;
    std::vector<Script> scripts_;
    std::vector<Sent> log_;
};

}  // namespace softhca::study
