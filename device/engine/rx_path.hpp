#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "device/engine/multicast_table.hpp"
#include "device/engine/owned_port.hpp"
#include "device/engine/qp_table.hpp"
#include "device/engine/slot_table.hpp"
#include "device/link/link.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// The receiving side of the engine: it polls the links, checks frames and hands them to stations.
/// Only links that are watched are polled. One that is not has its doorbell armed or ringing.
class Inputs {
public:
    struct Inlet {
        std::size_t slot;
        std::unique_ptr<Receiver> link;
        Gate* from = nullptr;          ///< if the link is a port
        const Gate* onward = nullptr;  ///< if it is a ring of frames that leave by one
        os::SpinLock lock;
        std::atomic<bool> was_used = true;
        std::atomic<bool> is_new = false;  ///< a ring whose first doorbell has yet to be answered
    };

    Inputs(const Membership& membership, const StationTable& stations, const Groups& groups,
           Outputs& outputs, const Board& board)
        : membership_(membership),
          stations_(stations),
          groups_(groups),
          relay_(outputs),
          board_(board) {}

    Inlet& add(std::unique_ptr<Receiver> link);
    void remove(Inlet& inlet);
    Inlet* with_descriptor(int descriptor) const;

    std::vector<int> new_descriptors() const;
    /// Answers its doorbell. Returns false if the other end has gone.
    static bool answer(Inlet& inlet);

    enum class Haul { nothing, frames, message };
    /// Delivers a burst from each link that no other thread is at.
    Haul poll();
    /// Delivers what has arrived so far, waiting for other threads if need be.
    void drain();
    void drain(Inlet& inlet);
    /// The same for the frames that leave by this port, as far as it has room.
    void drain_towards(const Gate& gate);

    void watch(const Inlet& inlet) { watched_.insert(inlet.slot); }
    /// Stops polling the links that have been silent since the last call.
    void unwatch_idle();

    /// Returns false if some link has no doorbell.
    bool arm();
    void disarm();
    bool has_frames() const;

private:
    static constexpr std::size_t burst_size = 32;

    struct Burst : Inlet {
        std::array<transport::Bytes, burst_size> bytes;
        std::array<transport::Frame, burst_size> frames;
        bool has_ended_message = false;
    };

    [[gnu::noinline, gnu::flatten]] std::size_t deliver_burst(Burst& inlet);
    bool check(const Inlet& inlet, transport::Bytes bytes, transport::Frame& frame);
    [[gnu::cold, gnu::noinline]] void count_drops(const Inlet& inlet, Station* station, Counter why,
                                                  std::size_t frames,
                                                  const transport::Frame* first = nullptr);
    [[gnu::cold, gnu::noinline]] void explain_bad_icrc(Gate& gate,
                                                       const transport::Frame& frame) const;
    std::size_t dispatch(const Burst& inlet, std::size_t count);

    const Membership& membership_;
    const StationTable& stations_;
    const Groups& groups_;
    Relay relay_;
    const Board& board_;
    SlotSet watched_;
    SlotTable<Burst> inlets_;
};

}  // namespace softhca::device
