#include "device/link/ring_link.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "device/link/ring.hpp"
#include "device/progress_policy.hpp"
#include "os/cpu.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/mapping.hpp"
#include "os/race_detector.hpp"
#include "os/unix_socket.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {
namespace {

using transport::Time;
using transport::Traffic;

/// The message that rings a doorbell. Its content does not matter.
constexpr std::array<std::uint8_t, 1> doorbell_message{};

/// Uses a raw system call, since send() is a cancellation point. If the socket is full, the other
/// end will wake anyway.
[[gnu::cold, gnu::noinline]] void ring_doorbell(const os::Descriptor& socket) {
    syscall(SYS_sendto, socket.get(), doorbell_message.data(), doorbell_message.size(),
            MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
}

void ring_if_armed(std::atomic<std::uint32_t>& armed, const os::Descriptor& socket) {
    // Pairs with the fence after Doorbell::arm: either we see the flag, or they see our work.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (armed.load(std::memory_order_relaxed) != 0 && armed.exchange(0) != 0) ring_doorbell(socket);
}

/// Writes only on a change, so that the other end keeps its copy of the cache line.
void set_flag(std::atomic<std::uint32_t>& flag, bool value) {
    if ((flag.load(std::memory_order_relaxed) != 0) != value) flag = value ? 1 : 0;
}

os::Received read_doorbell(const os::Descriptor& socket) {
    std::array<std::uint8_t, 1> byte{};
    return os::receive_message(socket.get(), byte);
}

class RingWriter final : public Transmitter {
public:
    RingWriter(os::Descriptor socket, std::uint64_t port_guid, Clock clock)
        : socket_(std::move(socket)), clock_(clock) {
        const os::Descriptor memory = os::create_shared_memory("softhca-ring", sizeof(Ring));
        mapping_ = os::Mapping(memory, sizeof(Ring));
        ring_ = new (mapping_.as<Ring>()) Ring;
        ring_->port_guid = port_guid;
        if (os::send_message(socket_.get(), doorbell_message, memory.get()) == os::Transfer::done)
            return;
        // A reader that has just gone is no error here: the socket's hang-up removes the link.
        if (errno != EPIPE && errno != ECONNRESET) os::check(-1, "cannot pass on a ring");
    }

    std::uint8_t* reserve(std::size_t size, Traffic traffic) override {
        const auto prefix = Ring::Prefix::for_frame(size);
        const std::size_t spare = traffic == Traffic::data ? acknowledgement_room : 0;
        const std::uint64_t start = next_start(prefix);
        reserved_end_ = start + prefix.footprint();
        if (!fits(reserved_end_ + spare)) return nullptr;
        if constexpr (policy::prefetch_ring) prefetch_ahead(prefix);
        // Nobody reads these until the frame is committed and pushed.
        if (start != written_) std::memset(ring_->at(written_), 0, sizeof(Ring::Prefix));
        std::memcpy(ring_->at(start), &prefix, sizeof prefix);
        return ring_->at(start) + prefix.offset;
    }

    transport::Stores stores() const override { return stores_.current(); }

    void commit() override {
        written_ = reserved_end_;
        if (written_ - pushed_ >= push_interval) [[unlikely]]
            flush_part();
    }

    [[gnu::flatten]] bool flush() override {
        if (std::exchange(flushed_, written_) == written_) {
            fence();  // an abandoned frame's stores must not land on the next writer's frame
            return true;
        }
        unread_.note_flush();
        push();
        ring_if_armed(ring_->reader_armed, socket_);
        return true;
    }

    bool has_room() override {
        constexpr auto largest = Ring::Prefix::for_frame(transport::max_frame_size);
        return fits(next_start(largest) + largest.footprint() + acknowledgement_room);
    }

    std::uint64_t position() const override { return written_; }

    bool is_unread(std::uint64_t position) override {
        if (released_ < position) refresh_released();
        return released_ < position;
    }

    bool wake_if_stalled(Time now) override {
        if (!unread_.is_due(now)) return true;
        if (released_ < unread_.awaited_position()) refresh_released();
        if (unread_.should_wake(now, written_, released_)) ring_doorbell(socket_);
        return released_ < written_;
    }

    int descriptor() const override { return socket_.get(); }
    bool consume() override { return read_doorbell(socket_).outcome != os::Transfer::closed; }
    bool arm() override {
        set_flag(ring_->writer_armed, true);
        return true;
    }

private:
    /// Data may not use this much, so that acknowledgements still pass when the ring is full.
    static constexpr std::size_t acknowledgement_room = 8 * 1024;
    /// Long bursts are handed over in parts, so that the reader works while we write.
    static constexpr std::size_t push_interval = 16 * 1024;

    std::uint64_t next_start(Ring::Prefix prefix) const {
        const std::size_t room = Ring::room_before_end(written_);
        return prefix.footprint() <= room ? written_ : written_ + room;
    }

    /// The reader's core has held the lines ahead since the last lap. Fetch them back early.
    void prefetch_ahead(Ring::Prefix prefix) {
        const std::uint64_t end = reserved_end_;
        constexpr std::size_t distance = policy::ring_prefetch_distance;
        if (prefix.size <= distance) {
            for (; prefetched_ < end + distance; prefetched_ += Ring::line_size) {
                os::prefetch_to_write(ring_->at(prefetched_));
            }
            return;
        }
        // The copy prefetches a long payload's lines, but not the two where the next frame ends.
        const std::uint64_t next_end = end + prefix.footprint();
        os::prefetch_to_write(ring_->at(next_end - Ring::line_size));
        os::prefetch_to_write(ring_->at(next_end));
        prefetched_ = end;
    }

    bool fits(std::uint64_t end) {
        if (end - released_ > Ring::arena_size) refresh_released();
        return end - released_ <= Ring::arena_size;
    }

    // Pairs with RingReader::release: the reader is done with the arena up to there.
    void refresh_released() {
        released_ = ring_->released_position.load(std::memory_order_acquire);
    }

    void fence() const {
        if (stores() == transport::Stores::streaming) os::fence_streaming_stores();
    }

    [[gnu::noinline]] void flush_part() { push(); }

    void push() {
        static constexpr std::array<Ring::Token, Ring::arena_lines> tokens{};
        const std::uint64_t bytes = written_ - std::exchange(pushed_, written_);
        os::race_detector::note_ring_write();
        fence();
        ring_->filled.push(tokens.data(), bytes / Ring::line_size);
        if (written_ % Ring::arena_size < bytes) stores_.note_lap(clock_.now());
    }

    os::Descriptor socket_;
    os::Mapping mapping_;
    Ring* ring_;

    std::uint64_t released_ = 0;  ///< as last seen
    std::uint64_t flushed_ = 0;
    std::uint64_t pushed_ = 0;
    std::uint64_t written_ = 0;
    std::uint64_t prefetched_ = 0;
    policy::NonTemporalTuner stores_;
    std::uint64_t reserved_end_ = 0;
    policy::UnreadFrameWatch unread_;
    Clock clock_;
};

class RingReader final : public Receiver {
public:
    explicit RingReader(os::Descriptor socket) : socket_(std::move(socket)) {}

    Frames peek() const override {
        Ring* ring = ring_.load(std::memory_order_acquire);
        if (ring == nullptr) return Frames::none;
        const std::size_t filled = ring->filled.read_available();
        return filled != lines_read_.load(std::memory_order_acquire) ? Frames::some : Frames::none;
    }

    std::size_t receive(std::span<transport::Bytes> frames) override {
        Ring& ring = *ring_.load(std::memory_order_relaxed);
        const std::size_t lines = lines_read_.load(std::memory_order_relaxed);
        const std::uint64_t start = position_;
        const std::size_t unread = (ring.filled.read_available() - lines) * Ring::line_size;
        os::race_detector::note_ring_read();

        std::size_t count = 0;
        while (count < frames.size() && position_ - start < std::min(unread, burst_limit)) {
            Ring::Prefix prefix{};
            std::memcpy(&prefix, ring.at(position_), sizeof prefix);
            const std::size_t room = Ring::room_before_end(position_);
            const bool is_frame = prefix.size > 0 && prefix.footprint() <= room;
            if (is_frame) frames[count++] = {ring.at(position_) + prefix.offset, prefix.size};
            position_ += is_frame ? prefix.footprint() : room;
        }
        position_ = std::min(position_, start + unread);  // even if a broken writer claims more
        lines_read_.store(lines + (position_ - start) / Ring::line_size, std::memory_order_release);
        return count;
    }

    [[gnu::flatten]] void release() override {
        Ring& ring = *ring_.load(std::memory_order_relaxed);
        if (lines_read_.load(std::memory_order_relaxed) >= Ring::arena_lines) pop_lap(ring);
        ring.released_position.store(position_, std::memory_order_release);
        ring_if_armed(ring.writer_armed, socket_);
    }

    int descriptor() const override { return socket_.get(); }

    bool consume() override try {
        const os::Received received = read_doorbell(socket_);
        if (received.outcome != os::Transfer::done) return received.outcome != os::Transfer::closed;
        if (ring_ != nullptr) return true;
        if (!os::is_shared_memory(received.attachment, sizeof(Ring))) {
            os::warn("softhca: a peer's ring did not arrive; is `ulimit -n` too low?");
            return false;  // hanging up lets the peer's retries run out
        }
        mapping_ = os::Mapping(received.attachment, sizeof(Ring));
        ring_ = mapping_.as<Ring>();
        return true;
    } catch (const std::exception& error) {
        if (ring_ != nullptr) throw;
        os::warn_of("softhca: a new peer is refused: ", error);
        return false;
    }

    bool arm() override {
        if (Ring* ring = ring_) set_flag(ring->reader_armed, true);
        return true;
    }
    void disarm() override {
        if (Ring* ring = ring_) set_flag(ring->reader_armed, false);
    }
    std::uint64_t port_guid() const override { return ring_.load()->port_guid; }

private:
    /// Runs once a lap. Out of line, it does not make every release() save its registers.
    [[gnu::cold, gnu::noinline]] void pop_lap(Ring& ring) {
        // In this order, peek() may report frames that are not there, but never misses one.
        std::array<Ring::Token, Ring::arena_lines> tokens;
        lines_read_ -= tokens.size();
        ring.filled.pop(tokens.data(), tokens.size());
    }

    /// A burst this small stays in the L1 cache from the check of its ICRCs until it is copied.
    static constexpr std::size_t burst_limit = 20 * 1024;

    os::Descriptor socket_;
    os::Mapping mapping_;
    std::atomic<Ring*> ring_ = nullptr;
    std::uint64_t position_ = 0;
    std::atomic<std::size_t> lines_read_ = 0;  ///< whose tokens are still in the queue
};

}  // namespace

std::unique_ptr<Transmitter> create_ring(os::Descriptor socket, std::uint64_t port_guid,
                                         Clock clock) {
    return std::make_unique<RingWriter>(std::move(socket), port_guid, clock);
}

std::unique_ptr<Receiver> accept_ring(os::Descriptor socket) {
    return std::make_unique<RingReader>(std::move(socket));
}

}  // namespace softhca::device
