#include "device/link/ring_link.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "device/link/ring.hpp"
#include "device/link/store_choice.hpp"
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

constexpr std::array<std::uint8_t, 1> chime{};

/// A raw system call, since send() is a cancellation point. If the socket is full, it has rung.
[[gnu::cold, gnu::noinline]] void ring_bell(const os::Descriptor& socket) {
    syscall(SYS_sendto, socket.get(), chime.data(), chime.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
            nullptr, 0);
}

void ring_if_wanted(std::atomic<std::uint32_t>& wanted, const os::Descriptor& socket) {
    // Pairs with the fence after Doorbell::arm: either we see the wish, or they see our work.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (wanted.load(std::memory_order_relaxed) != 0 && wanted.exchange(0) != 0) ring_bell(socket);
}

/// Writes only on a change, so that the other end keeps its copy of the cache line.
void set_flag(std::atomic<std::uint32_t>& flag, bool value) {
    if ((flag.load(std::memory_order_relaxed) != 0) != value) flag = value ? 1 : 0;
}

os::Received take_chime(const os::Descriptor& socket) {
    std::array<std::uint8_t, 1> byte{};
    return os::receive_message(socket.get(), byte);
}

class RingWriter final : public Transmitter {
public:
    RingWriter(os::Descriptor socket, std::uint64_t port_guid) : socket_(std::move(socket)) {
        const os::Descriptor memory = os::create_shared_memory("softhca-ring", sizeof(Ring));
        mapping_ = os::Mapping(memory, sizeof(Ring));
        ring_ = new (mapping_.as<Ring>()) Ring;
        ring_->port_guid = port_guid;
        if (os::send_message(socket_.get(), chime, memory.get()) == os::Transfer::done) return;
        // If the reader has just gone, the socket's hang-up will say so.
        if (errno != EPIPE && errno != ECONNRESET) os::check(-1, "cannot pass on a ring");
    }

    std::uint8_t* reserve(std::size_t size, Traffic traffic) override {
        const auto label = Ring::Label::for_frame(size);
        const std::size_t spare = traffic == Traffic::data ? acknowledgement_room : 0;
        const std::uint64_t start = next_start(label);
        reserved_end_ = start + label.footprint();
        if (!fits(reserved_end_ + spare)) return nullptr;
        reclaim_lines(label);
        // Nobody reads these until the frame is committed and pushed.
        if (start != written_) std::memset(ring_->at(written_), 0, sizeof(Ring::Label));
        std::memcpy(ring_->at(start), &label, sizeof label);
        return ring_->at(start) + label.offset;
    }

    transport::Stores stores() const override { return stores_.current(); }

    void commit() override {
        written_ = reserved_end_;
        if (written_ - pushed_ >= push_interval) [[unlikely]]
            flush_part();
    }

    [[gnu::flatten]] bool flush() override {
        if (std::exchange(flushed_, written_) == written_) {
            fence();  // for a frame that was begun and given up, whose room the next writer takes
            return true;
        }
        ++flushes_since_nudge_;
        push();
        ring_if_wanted(ring_->reader_wants_bell, socket_);
        return true;
    }

    bool has_room() override {
        constexpr auto largest = Ring::Label::for_frame(transport::max_frame_size);
        return fits(next_start(largest) + largest.footprint() + acknowledgement_room);
    }

    std::uint64_t position() const override { return written_; }

    bool is_unread(std::uint64_t position) override {
        if (released_ < position) refresh_released();
        return released_ < position;
    }

    bool nudge(Time now) override {
        if (now < next_look_) return true;
        next_look_ = now + (flushes_since_nudge_ < 4 ? short_patience : patience);
        const bool is_behind = is_unread(std::exchange(written_at_look_, written_));
        const bool has_moved = std::exchange(released_at_look_, released_) != released_;
        if (is_behind && !has_moved && std::exchange(nudged_at_, released_) != released_) {
            flushes_since_nudge_ = 0;
            ring_bell(socket_);
        }
        return released_ < written_;
    }

    int descriptor() const override { return socket_.get(); }
    bool answer() override { return take_chime(socket_).outcome != os::Transfer::closed; }
    bool arm() override {
        set_flag(ring_->writer_wants_bell, true);
        return true;
    }

private:
    static constexpr std::size_t acknowledgement_room = 8 * 1024;
    /// Long bursts are handed over in parts, so that the reader works while we write.
    static constexpr std::size_t push_interval = 16 * 1024;
    /// A reader that polled a moment ago has its bell off. This is how long we trust it to go on.
    static constexpr auto patience = std::chrono::microseconds(60);
    /// For one that has needed the bell only just now. Any other has more likely been interrupted.
    static constexpr auto short_patience = std::chrono::microseconds(10);

    std::uint64_t next_start(Ring::Label label) const {
        const std::size_t room = Ring::room_before_end(written_);
        return label.footprint() <= room ? written_ : written_ + room;
    }

    /// The reader has held the lines ahead since the last lap. Get them back before they are
    /// needed.
    void reclaim_lines(Ring::Label label) {
        const std::uint64_t end = reserved_end_;
        constexpr std::size_t distance = 1024;
        if (label.size <= distance) {
            for (; reclaimed_ < end + distance; reclaimed_ += Ring::line_size) {
                os::prefetch_to_write(ring_->at(reclaimed_));
            }
            return;
        }
        // The copy sees to a payload's lines. These two are likely to be between the next ones.
        const std::uint64_t next_end = end + label.footprint();
        os::prefetch_to_write(ring_->at(next_end - Ring::line_size));
        os::prefetch_to_write(ring_->at(next_end));
        reclaimed_ = end;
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
        if (written_ % Ring::arena_size < bytes) stores_.note_lap(Time::clock::now());
    }

    os::Descriptor socket_;
    os::Mapping mapping_;
    Ring* ring_;

    std::uint64_t released_ = 0;  ///< as last seen
    std::uint64_t flushed_ = 0;
    std::uint64_t pushed_ = 0;
    std::uint64_t written_ = 0;
    std::uint64_t reclaimed_ = 0;
    StoreChoice stores_;
    std::uint64_t reserved_end_ = 0;

    Time next_look_;
    std::uint64_t written_at_look_ = 0;
    std::uint64_t released_at_look_ = 0;
    std::uint64_t flushes_since_nudge_ = 0;
    std::uint64_t nudged_at_ = -1;
};

class RingReader final : public Receiver {
public:
    explicit RingReader(os::Descriptor socket) : socket_(std::move(socket)) {}

    Frames peek() const override {
        Ring* ring = ring_.load(std::memory_order_acquire);
        if (ring == nullptr) return Frames::none;
        const std::size_t filled = ring->filled.read_available();
        const std::size_t lines = lines_read_.load(std::memory_order_acquire);
        // The next frame then crosses over together with the news of it, and not after that.
        __builtin_prefetch(ring->at(lines * Ring::line_size));
        __builtin_prefetch(ring->at((lines + 1) * Ring::line_size));
        return filled != lines ? Frames::some : Frames::none;
    }

    std::size_t receive(std::span<transport::Bytes> frames) override {
        Ring& ring = *ring_.load(std::memory_order_relaxed);
        const std::size_t lines = lines_read_.load(std::memory_order_relaxed);
        const std::uint64_t start = position_;
        const std::size_t unread = (ring.filled.read_available() - lines) * Ring::line_size;
        os::race_detector::note_ring_read();
        for (std::size_t ahead = 0; ahead < std::min(unread, prefetch_limit);
             ahead += Ring::line_size) {
            __builtin_prefetch(ring.at(start + ahead));
        }

        std::size_t count = 0;
        while (count < frames.size() && position_ - start < std::min(unread, burst_limit)) {
            Ring::Label label{};
            std::memcpy(&label, ring.at(position_), sizeof label);
            const std::size_t room = Ring::room_before_end(position_);
            const bool is_frame = label.size > 0 && label.footprint() <= room;
            if (is_frame) frames[count++] = {ring.at(position_) + label.offset, label.size};
            position_ += is_frame ? label.footprint() : room;
        }
        position_ = std::min(position_, start + unread);  // whatever a broken writer has claimed
        lines_read_.store(lines + (position_ - start) / Ring::line_size, std::memory_order_release);
        return count;
    }

    [[gnu::flatten]] void release() override {
        Ring& ring = *ring_.load(std::memory_order_relaxed);
        if (lines_read_.load(std::memory_order_relaxed) >= Ring::arena_lines) {
            // In this order peek() may err on the side of frames, but never miss one.
            std::array<Ring::Token, Ring::arena_lines> tokens;
            lines_read_ -= tokens.size();
            ring.filled.pop(tokens.data(), tokens.size());
        }
        ring.released_position.store(position_, std::memory_order_release);
        ring_if_wanted(ring.writer_wants_bell, socket_);
    }

    int descriptor() const override { return socket_.get(); }

    bool answer() override try {
        const os::Received received = take_chime(socket_);
        if (received.outcome != os::Transfer::done) return received.outcome != os::Transfer::closed;
        if (ring_ != nullptr) return true;
        if (!os::is_shared_memory(received.attachment, sizeof(Ring))) {
            os::warn("softhca: a peer's ring did not arrive; is `ulimit -n` too low?");
            return false;  // hanging up lets the peer's retries run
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
        if (Ring* ring = ring_) set_flag(ring->reader_wants_bell, true);
        return true;
    }
    void disarm() override {
        if (Ring* ring = ring_) set_flag(ring->reader_wants_bell, false);
    }
    std::uint64_t port_guid() const override { return ring_.load()->port_guid; }

private:
    /// Little enough that a frame is still in the nearest cache between its check and its copy.
    static constexpr std::size_t burst_limit = 20 * 1024;
    static constexpr std::size_t prefetch_limit = 2 * 1024;

    os::Descriptor socket_;
    os::Mapping mapping_;
    std::atomic<Ring*> ring_ = nullptr;
    std::uint64_t position_ = 0;
    std::atomic<std::size_t> lines_read_ = 0;  ///< whose tokens are still in the queue
};

}  // namespace

std::unique_ptr<Transmitter> create_ring(os::Descriptor socket, std::uint64_t port_guid) {
    return std::make_unique<RingWriter>(std::move(socket), port_guid);
}

std::unique_ptr<Receiver> accept_ring(os::Descriptor socket) {
    return std::make_unique<RingReader>(std::move(socket));
}

}  // namespace softhca::device
