#pragma once

#include <algorithm>
#include <cstring>
#include <memory>

#include "device/clock.hpp"
#include "device/link/link.hpp"
#include "device/link/ring.hpp"
#include "device/progress_policy.hpp"
#include "os/descriptor.hpp"
#include "os/mapping.hpp"
#include "os/race_detector.hpp"
#include "os/thread_safety.hpp"

// The two ends of a Ring. The engine knows their types, so that its calls to them can be inlined.
namespace softhca::device {

class RingWriter final : public Transmitter {
public:
    RingWriter(os::Descriptor socket, std::uint64_t port_guid, Clock clock);

    /// Has frames built with their ICRC from now on. Those that will pass a port always are.
    void require_icrc() { icrc_rule_ = transport::IcrcRule::required; }

    /// While it lives, the ring refuses data once that many bytes have been committed.
    class Burst {
    public:
        Burst(RingWriter& ring, std::size_t max_bytes) : ring_(ring) {
            ring.burst_ = {};
            ring.max_burst_ = max_bytes;
        }
        Burst(const Burst&) = delete;
        [[gnu::always_inline]] ~Burst() { ring_.max_burst_ = unlimited; }

        Volume committed() const { return ring_.burst_; }

    private:
        RingWriter& ring_;
    };

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
    transport::Stores stores() const override { return stores_.current(); }
    void commit() override;
    bool flush() override;
    bool has_room() override;

    std::uint64_t position() const override { return written_; }
    bool is_unread(std::uint64_t position) override;
    bool wake_if_stalled(transport::Time now) override;

    int descriptor() const override { return socket_.get(); }
    bool consume() override;
    bool arm() override;

private:
    static constexpr std::size_t unlimited = -1;

    /// How far data may reach, given what was last seen of the reader.
    std::uint64_t data_limit() const;
    [[gnu::noinline]] std::uint8_t* reserve_beyond_limit(std::size_t size,
                                                         transport::Traffic traffic);
    [[gnu::always_inline]] inline std::uint8_t* start_frame(std::size_t size);
    void refresh_released();
    void publish();
    void fence_stores() const;

    os::Descriptor socket_;
    os::Mapping mapping_;
    Ring* ring_;

    std::uint64_t released_ = 0;  ///< as last seen
    std::uint64_t flushed_ = 0;
    std::uint64_t written_ = 0;
    std::uint64_t limit_ = 0;  ///< a frame that ends here or earlier needs no further check
    std::uint64_t reserved_end_ = 0;
    std::size_t reserved_size_ = 0;
    std::uint64_t lap_ = 0;
    Volume burst_;
    std::size_t max_burst_ = unlimited;
    policy::NonTemporalTuner stores_;
    policy::UnreadFrameWatch unread_;
    Clock clock_;
};

class RingReader final : public Receiver {
public:
    explicit RingReader(os::Descriptor socket) : socket_(std::move(socket)) {}

    Frames peek() const override;
    std::size_t receive(std::span<transport::Bytes> frames) override;
    /// The same, but passes each frame to `take`, which returns whether it has room for another.
    /// It is not analysed, since `take` may require locks that only the caller knows.
    void receive_each(auto take) NO_THREAD_SAFETY_ANALYSIS;
    void release() override;

    int descriptor() const override { return socket_.get(); }
    bool consume() override;
    bool arm() override;
    void disarm() override;
    std::uint64_t port_guid() const override;

private:
    os::Descriptor socket_;
    os::Mapping mapping_;
    std::atomic<Ring*> ring_ = nullptr;
    std::atomic<std::uint64_t> position_ = 0;  ///< atomic only for peek()
    std::uint64_t next_fence_ = 0;             ///< the position from which release() fences again
};

void RingReader::receive_each(auto take) {
    Ring& ring = *ring_.load(std::memory_order_relaxed);
    std::uint64_t position = position_.load(std::memory_order_relaxed);
    const std::uint64_t end =
        std::min(ring.filled_position.load(std::memory_order_acquire), position + Ring::part_size);
    os::race_detector::note_ring_read();
    for (bool wants_more = true; wants_more && position < end;) {
        const std::uint8_t* slot = ring.at(position);
        // The first two lines then cross between the cores at once.
        __builtin_prefetch(slot + Ring::line_size);
        Ring::Prefix prefix = 0;
        std::memcpy(&prefix, slot, sizeof prefix);
        // Even if a broken writer claims more, the frame stays inside the arena.
        const std::size_t size = std::min<std::size_t>(prefix, transport::max_frame_size);
        position += Ring::footprint_of(size);
        wants_more = take(transport::Bytes(slot + Ring::offset_for(size), size));
    }
    position_.store(position, std::memory_order_relaxed);
}

/// Makes a ring and offers it to whoever is at the other end of `socket`. It can be written at
/// once. The reader gets `port_guid` from Receiver::port_guid.
inline std::unique_ptr<RingWriter> create_ring(os::Descriptor socket, std::uint64_t port_guid = 0,
                                               Clock clock = {}) {
    return std::make_unique<RingWriter>(std::move(socket), port_guid, clock);
}

/// Opens the reading end. It has no frames until its doorbell has been read for the first time.
inline std::unique_ptr<RingReader> accept_ring(os::Descriptor socket) {
    return std::make_unique<RingReader>(std::move(socket));
}

}  // namespace softhca::device
