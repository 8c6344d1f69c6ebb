#include "device/link/ring_link.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "os/cpu.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/unix_socket.hpp"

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

/// Data may not use this much, so that acknowledgements still pass when the ring is full.
constexpr std::size_t acknowledgement_room = 8 * 1024;

/// The reader's core has held the lines ahead since the last lap. Fetch them back early.
void prefetch_ahead(const std::uint8_t* slot, std::size_t size) {
    const auto ahead = reinterpret_cast<std::uintptr_t>(slot) + policy::ring_prefetch_distance;
    const auto prefetch = [ahead](std::size_t offset) {
        os::prefetch_to_write(reinterpret_cast<const void*>(ahead + offset));
    };
    prefetch(0);
    prefetch(Ring::line_size);
    // The copy of a long payload sets off the processor's own prefetching.
    if (size <= 2 * Ring::line_size || size > Ring::max_short_frame) [[likely]]
        return;
    for (std::size_t at = 2 * Ring::line_size; at < size; at += Ring::line_size) prefetch(at);
}

}  // namespace

// The writer

RingWriter::RingWriter(os::Descriptor socket, std::uint64_t port_guid, Clock clock)
    : socket_(std::move(socket)), clock_(clock) {
    if (port_guid == 0) icrc_rule_ = transport::IcrcRule::optional;
    const os::Descriptor memory = os::create_shared_memory("softhca-ring", sizeof(Ring));
    mapping_ = os::Mapping(memory, sizeof(Ring));
    ring_ = new (mapping_.as<Ring>()) Ring;
    ring_->port_guid = port_guid;
    if (os::send_message(socket_.get(), doorbell_message, memory.get()) == os::Transfer::done)
        return;
    // A reader that has just gone is no error here: the socket's hang-up removes the link.
    if (errno != EPIPE && errno != ECONNRESET) os::check(-1, "cannot pass on a ring");
}

std::uint64_t RingWriter::data_limit() const {
    return released_ + Ring::arena_size - acknowledgement_room;
}

std::uint8_t* RingWriter::reserve(std::size_t size, Traffic traffic) {
    reserved_end_ = written_ + Ring::footprint_of(size);
    if (reserved_end_ > limit_) [[unlikely]]
        return reserve_beyond_limit(size, traffic);
    return start_frame(size);
}

// This runs once for each part of the ring, and so also does all that need not be done more often.
std::uint8_t* RingWriter::reserve_beyond_limit(std::size_t size, Traffic traffic) {
    publish();
    // The kind of store makes a difference only to frames without an ICRC.
    const std::uint64_t lap = written_ / Ring::arena_size;
    if (std::exchange(lap_, lap) != lap && icrc_rule_ == transport::IcrcRule::optional)
        stores_.note_lap(clock_.now());
    if (reserved_end_ > data_limit()) refresh_released();
    const std::size_t rest_of_burst = max_burst_ - std::min(burst_.bytes, max_burst_);
    limit_ = std::min(data_limit(), written_ + std::min(rest_of_burst, Ring::part_size));
    const bool fits = traffic == Traffic::data ? reserved_end_ <= data_limit() && rest_of_burst > 0
                                               : reserved_end_ <= released_ + Ring::arena_size;
    return fits ? start_frame(size) : nullptr;
}

std::uint8_t* RingWriter::start_frame(std::size_t size) {
    reserved_size_ = size;
    std::uint8_t* slot = ring_->at(written_);
    if constexpr (policy::prefetch_ring) prefetch_ahead(slot, size);
    // Nobody reads this until the frame is committed and published.
    const auto prefix = static_cast<Ring::Prefix>(size);
    std::memcpy(slot, &prefix, sizeof prefix);
    return slot + Ring::offset_for(size);
}

void RingWriter::commit() {
    written_ = reserved_end_;
    burst_.add(reserved_size_);
}

bool RingWriter::flush() {
    if (flushed_ == written_) {
        fence_stores();  // those of an abandoned frame must not land on the next frame
        return true;
    }
    flushed_ = written_;
    unread_.note_flush();
    publish();
    // Pairs with the fence after Doorbell::arm: either we see the flag, or they see our frames.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    ring_if_armed(ring_->reader_armed, socket_);
    return true;
}

void RingWriter::publish() {
    os::race_detector::note_ring_write();
    fence_stores();
    ring_->filled_position.store(written_, std::memory_order_release);
}

void RingWriter::fence_stores() const {
    if (stores() == transport::Stores::streaming) [[unlikely]]
        os::fence_streaming_stores();
}

bool RingWriter::has_room() {
    const std::uint64_t end = written_ + Ring::footprint_of(transport::max_frame_size);
    if (end > data_limit()) refresh_released();
    return end <= data_limit();
}

// Pairs with RingReader::release: the reader is done with the arena up to there.
void RingWriter::refresh_released() {
    released_ = ring_->released_position.load(std::memory_order_acquire);
}

bool RingWriter::is_unread(std::uint64_t position) {
    if (released_ < position) refresh_released();
    return released_ < position;
}

bool RingWriter::wake_if_stalled(Time now) {
    if (!unread_.is_due(now)) return true;
    if (released_ < unread_.awaited_position()) refresh_released();
    if (unread_.should_wake(now, written_, released_)) ring_doorbell(socket_);
    return released_ < written_;
}

bool RingWriter::consume() {
    return read_doorbell(socket_).outcome != os::Transfer::closed;
}

bool RingWriter::arm() {
    set_flag(ring_->writer_armed, true);
    return true;
}

// The reader

Receiver::Frames RingReader::peek() const {
    Ring* ring = ring_.load(std::memory_order_acquire);
    if (ring == nullptr) return Frames::none;
    const std::uint64_t filled = ring->filled_position.load(std::memory_order_acquire);
    return filled > position_.load(std::memory_order_relaxed) ? Frames::some : Frames::none;
}

std::size_t RingReader::receive(std::span<transport::Bytes> frames) {
    if (frames.empty()) return 0;
    std::size_t count = 0;
    receive_each([&](transport::Bytes frame) {
        frames[count] = frame;
        return ++count < frames.size();
    });
    return count;
}

void RingReader::release() {
    Ring& ring = *ring_.load(std::memory_order_relaxed);
    const std::uint64_t position = position_.load(std::memory_order_relaxed);
    ring.released_position.store(position, std::memory_order_release);
    // The writer waits only for a ring that is nearly full, and reading that takes several parts.
    // So one fence for each part is enough to pair with the fence after Doorbell::arm.
    if (position >= next_fence_) [[unlikely]] {
        next_fence_ = position + Ring::part_size;
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }
    ring_if_armed(ring.writer_armed, socket_);
}

bool RingReader::consume() try {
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

bool RingReader::arm() {
    if (Ring* ring = ring_) set_flag(ring->reader_armed, true);
    return true;
}

void RingReader::disarm() {
    if (Ring* ring = ring_) set_flag(ring->reader_armed, false);
}

std::uint64_t RingReader::port_guid() const {
    return ring_.load()->port_guid;
}

}  // namespace softhca::device
