#pragma once

#include <cstdint>

#include "os/mapping.hpp"
#include "tools/bench/plan/job.hpp"
#include "transport/wire/bytes.hpp"

namespace softhca::bench {

/// A worker's two buffers. Each run has contents of its own, and they are checked after it.
class Buffers {
public:
    explicit Buffers(const WorkerConfig& config);

    transport::MutableBytes send_buffer() const { return {memory_.as<std::uint8_t>(), capacity_}; }
    transport::MutableBytes receive_buffer() const {
        return {send_buffer().data() + capacity_, capacity_};
    }

    /// Fills the send buffer with a new pattern, and clears the receive buffer.
    void load(const Job& job);
    /// Throws unless the receive buffer holds what that many of the job's messages should leave
    /// there.
    void check(const Job& job, std::uint64_t messages) const;

private:
    std::uint8_t byte_at(std::size_t offset, std::uint32_t sender) const;
    bool holds_peer_bytes(std::size_t size) const;
    bool is_intact(const Job& job, std::uint64_t messages) const;

    std::uint32_t side_;
    std::size_t capacity_;
    os::Mapping memory_;
    std::uint64_t run_ = 0;
};

}  // namespace softhca::bench
