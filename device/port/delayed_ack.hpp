#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "device/clock.hpp"
#include "device/link/link.hpp"
#include "os/mapping.hpp"

// As in TCP, an acknowledgement may wait a moment for the program's reply, so that the two share a
// system call. But the program may be stopped or killed as soon as it has seen its completion. So
// the acknowledgement waits in memory that the port's keeper shares, who then sends it instead.
namespace softhca::device {

/// The shared memory in which one acknowledgement waits. The program empties it only once the
/// frame has left, since it may be killed in between.
class AckSlot {
public:
    static constexpr std::size_t capacity = 120;
    using Frame = std::array<std::uint8_t, capacity>;

    // For the program
    void put(transport::Bytes frame);
    bool is_empty() const;
    void clear();

    /// For the keeper. Returns the part of `copy` that the frame has filled, if there was one.
    transport::Bytes take(Frame& copy);

private:
    /// The frame's size in the low byte. The rest counts frames, so that take() notices a new one.
    std::atomic<std::uint64_t> state_;
    Frame frame_;
};

/// While one exists, this process delays no acknowledgement.
class AckDelayBan {
public:
    AckDelayBan() { ++count; }
    AckDelayBan(const AckDelayBan&) = delete;
    ~AckDelayBan() { --count; }

    static bool is_in_force() { return count.load(std::memory_order_relaxed) != 0; }

private:
    static inline std::atomic<unsigned> count = 0;
};

/// Stands for an acknowledgement that a QP holds back under --chaos.
class HeldAck {
public:
    HeldAck();
    HeldAck(const HeldAck&) = delete;
    ~HeldAck();
};

/// Gives the progress thread a moment to send the acknowledgements that this process is delaying.
/// The keeper may not get to them, since it ends with a container's first process.
/// Async-signal-safe.
void await_delayed_acks() noexcept;

/// Delays acknowledgements while that pays off. `memory` holds an AckSlot.
std::unique_ptr<Transmitter> with_delayed_acks(std::unique_ptr<Transmitter> link,
                                               os::Mapping memory, Clock clock);

}  // namespace softhca::device
