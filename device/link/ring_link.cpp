#include "device/link/ring_link.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "device/link/ring.hpp"
#include "os/error.hpp"
#include "os/mapping.hpp"
#include "os/unix_socket.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {
namespace {

using transport::Time;
using transport::Traffic;

constexpr std::array<std::uint8_t, 1> chime{};

/// A raw system call, since send() is a cancellation point. If the socket is full, it has rung.
void ring_bell(const os::Descriptor& socket) {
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
    explicit RingWriter(os::Descriptor socket) : socket_(std::move(socket)) {
        const os::Descriptor memory = os::create_shared_memory("softhca-ring", sizeof(Ring));
        mapping_ = os::Mapping(memory, sizeof(Ring));
        ring_ = new (mapping_.as<Ring>()) Ring;
        // If the reader has just gone, the socket's hang-up will say so.
        os::send_message(socket_.get(), chime, memory.get());
    }

    std::uint8_t* reserve(std::size_t size, Traffic traffic) override {
        reserved_ = next_start(size);
        reserved_size_ = static_cast<std::uint32_t>(size);
        const std::size_t spare = traffic == Traffic::data ? acknowledgement_room : 0;
        if (!fits(reserved_ + Ring::footprint(size) + spare)) return nullptr;
        return &ring_->arena[reserved_ % Ring::arena_size];
    }

    void commit() override {
        batch_[batch_size_++] = {static_cast<std::uint32_t>(reserved_), reserved_size_};
        written_ = reserved_ + Ring::footprint(reserved_size_);
        if (batch_size_ == batch_.size() || written_ - pushed_ >= push_interval) push();
    }

    bool flush() override {
        if (batch_size_ > 0) push();
        if (std::exchange(flushed_, written_) != written_) {
            ring_if_wanted(ring_->reader_wants_bell, socket_);
        }
        return true;
    }

    bool has_room() override {
        constexpr std::size_t largest = Ring::footprint(transport::max_frame_size);
        return fits(next_start(largest) + largest + acknowledgement_room);
    }

    std::uint64_t position() const override { return written_; }

    bool is_unread(std::uint64_t position) override {
        if (released_ < position) refresh_released();
        return released_ < position;
    }

    bool nudge(Time now) override {
        if (now < next_look_) return true;
        next_look_ = now + patience;
        const std::uint64_t before = released_;
        const bool is_ignored =
            is_unread(std::exchange(written_at_look_, written_)) && released_ == before;
        if (is_ignored && std::exchange(nudged_at_, released_) != released_) ring_bell(socket_);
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
    static constexpr auto patience = std::chrono::microseconds(20);

    std::uint64_t next_start(std::size_t size) const {
        const std::size_t before_end = Ring::arena_size - written_ % Ring::arena_size;
        return size <= before_end ? written_ : written_ + before_end;
    }

    bool fits(std::uint64_t end) {
        if (end - released_ > Ring::arena_size) refresh_released();
        return end - released_ <= Ring::arena_size;
    }

    // Pairs with RingReader::release: the reader is done with the arena up to there.
    void refresh_released() {
        released_ = ring_->released_position.load(std::memory_order_acquire);
    }

    void push() {
        ring_->slots.push(batch_.data(), std::exchange(batch_size_, 0));
        pushed_ = written_;
    }

    os::Descriptor socket_;
    os::Mapping mapping_;
    Ring* ring_;

    std::uint64_t released_ = 0;  ///< as last seen
    std::uint64_t flushed_ = 0;
    std::uint64_t pushed_ = 0;
    std::uint64_t written_ = 0;
    std::uint64_t reserved_ = 0;
    std::uint32_t reserved_size_ = 0;
    std::size_t batch_size_ = 0;
    std::array<Ring::Slot, 32> batch_{};

    Time next_look_;
    std::uint64_t written_at_look_ = 0;
    std::uint64_t nudged_at_ = -1;
};

class RingReader final : public Receiver {
public:
    explicit RingReader(os::Descriptor socket) : socket_(std::move(socket)) {}

    Frames peek() const override {
        const Ring* ring = ring_.load(std::memory_order_acquire);
        return ring != nullptr && ring->slots.read_available() > 0 ? Frames::some : Frames::none;
    }

    std::size_t receive(std::span<transport::Bytes> frames) override {
        Ring& ring = *ring_.load(std::memory_order_relaxed);
        // The next frame starts here but for a wrap, so it can travel while its slot does.
        __builtin_prefetch(&ring.arena[position_ % Ring::arena_size]);
        __builtin_prefetch(&ring.arena[(position_ + Ring::frame_alignment) % Ring::arena_size]);

        std::array<Ring::Slot, 32> slots;
        const std::size_t count =
            ring.slots.pop(slots.data(), std::min({frames.size(), slots.size(), burst_}));
        const std::uint64_t start = position_;
        for (std::size_t i = 0; i < count; ++i) {
            const std::size_t offset = slots[i].position % Ring::arena_size;
            const std::size_t size =
                std::min<std::size_t>(slots[i].size, Ring::arena_size - offset);
            frames[i] = {&ring.arena[offset], size};
            __builtin_prefetch(frames[i].data());
            position_ += slots[i].position - static_cast<std::uint32_t>(position_);
            position_ += Ring::footprint(size);
        }
        if (count > 0)
            burst_ = (position_ - start) / count > 1024 ? large_frame_burst : slots.size();
        return count;
    }

    void release() override {
        Ring& ring = *ring_.load(std::memory_order_relaxed);
        ring.released_position.store(position_, std::memory_order_release);
        ring_if_wanted(ring.writer_wants_bell, socket_);
    }

    int descriptor() const override { return socket_.get(); }

    bool answer() override {
        const os::Received received = take_chime(socket_);
        if (received.outcome != os::Transfer::done) return received.outcome != os::Transfer::closed;
        if (ring_ != nullptr) return true;
        if (!os::is_shared_memory(received.attachment, sizeof(Ring))) {
            throw os::Error(EPROTO, "a peer's ring did not arrive; is `ulimit -n` too low?");
        }
        mapping_ = os::Mapping(received.attachment, sizeof(Ring));
        ring_ = mapping_.as<Ring>();
        return true;
    }

    bool arm() override {
        if (Ring* ring = ring_) set_flag(ring->reader_wants_bell, true);
        return true;
    }
    void disarm() override {
        if (Ring* ring = ring_) set_flag(ring->reader_wants_bell, false);
    }

private:
    /// Few enough that a frame is still in the nearest cache between its check and its copy.
    static constexpr std::size_t large_frame_burst = 4;

    os::Descriptor socket_;
    os::Mapping mapping_;
    std::atomic<Ring*> ring_ = nullptr;
    std::uint64_t position_ = 0;
    std::size_t burst_ = large_frame_burst;
};

}  // namespace

std::unique_ptr<Transmitter> create_ring(os::Descriptor socket) {
    return std::make_unique<RingWriter>(std::move(socket));
}

std::unique_ptr<Receiver> accept_ring(os::Descriptor socket) {
    return std::make_unique<RingReader>(std::move(socket));
}

}  // namespace softhca::device
