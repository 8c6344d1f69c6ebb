#include "tools/bench/worker/buffers.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "os/error.hpp"

namespace softhca::bench {

Buffers::Buffers(const WorkerConfig& config)
    : side_(config.side()),
      capacity_(std::bit_ceil(std::max(config.largest_message, 4096U))),
      memory_(os::create_shared_memory("softhca-bench", 2 * capacity_), 2 * capacity_) {}

void Buffers::load(const Job& job) {
    ++run_;
    for (std::size_t i = 0; i < job.size; ++i) send_buffer()[i] = byte_at(i, side_);
    std::ranges::fill(receive_buffer().first(job.size), 0);
}

void Buffers::check(const Job& job, std::uint64_t messages) const {
    if (is_intact(job, messages)) return;
    throw os::Error(EIO, "messages of ", job.size, " bytes did not arrive as they were sent");
}

/// The test pattern is never zero, and has no period that a misplaced packet could match.
std::uint8_t Buffers::byte_at(std::size_t offset, std::uint32_t sender) const {
    const std::uint64_t position = offset + ((2 * run_ + sender) << 32);
    return static_cast<std::uint8_t>(position * 0x9e3779b97f4a7c15 >> 56) | 1;
}

bool Buffers::holds_peer_bytes(std::size_t size) const {
    for (std::size_t i = 0; i < size; ++i) {
        if (receive_buffer()[i] != byte_at(i, 1 - side_)) return false;
    }
    return true;
}

bool Buffers::is_intact(const Job& job, std::uint64_t messages) const {
    const bool leads = side_ == 0;
    if (job.operation == Operation::fetch_add) {
        std::uint64_t counter = 0;
        std::memcpy(&counter, receive_buffer().data(), sizeof counter);
        // The leader holds the value from before the last addition.
        return counter == (leads ? messages - 1 : messages);
    }
    if (job.pattern == Pattern::ping_pong) {
        // The last byte of a write is the stamp that its receiver has waited for.
        return holds_peer_bytes(job.operation == Operation::write ? job.size - 1 : job.size);
    }
    const bool receives = leads == (job.operation == Operation::read);
    return !receives || holds_peer_bytes(job.size);
}

}  // namespace softhca::bench
