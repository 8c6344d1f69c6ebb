#include "tools/bench/worker/buffers.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "os/error.hpp"

namespace softhca::bench {

Cargo::Cargo(const Role& role)
    : side_(role.side()),
      capacity_(std::bit_ceil(std::max(role.largest_message, 4096U))),
      memory_(os::create_shared_memory("softhca-bench", 2 * capacity_), 2 * capacity_) {}

void Cargo::load(const Job& job) {
    ++run_;
    for (std::size_t i = 0; i < job.size; ++i) outbox()[i] = byte_at(i, side_);
    std::ranges::fill(inbox().first(job.size), 0);
}

void Cargo::check(const Job& job, std::uint64_t messages) const {
    if (is_intact(job, messages)) return;
    throw os::Error(EIO, "messages of ", job.size, " bytes did not arrive as they were sent");
}

/// Never zero, and with no period that a misplaced packet could match.
std::uint8_t Cargo::byte_at(std::size_t offset, std::uint32_t sender) const {
    const std::uint64_t place = offset + ((2 * run_ + sender) << 32);
    return static_cast<std::uint8_t>(place * 0x9e3779b97f4a7c15 >> 56) | 1;
}

bool Cargo::holds_partners_bytes(std::size_t size) const {
    for (std::size_t i = 0; i < size; ++i) {
        if (inbox()[i] != byte_at(i, 1 - side_)) return false;
    }
    return true;
}

bool Cargo::is_intact(const Job& job, std::uint64_t messages) const {
    const bool leads = side_ == 0;
    if (job.operation == Operation::fetch_add) {
        std::uint64_t counter = 0;
        std::memcpy(&counter, inbox().data(), sizeof counter);
        return counter ==
               (leads ? messages - 1 : messages);  // the leader has what was there before
    }
    if (job.pattern == Pattern::ping_pong) {
        // The last byte of a write is the stamp that its receiver has waited for.
        return holds_partners_bytes(job.operation == Operation::write ? job.size - 1 : job.size);
    }
    const bool receives = leads == (job.operation == Operation::read);
    return !receives || holds_partners_bytes(job.size);
}

}  // namespace softhca::bench
