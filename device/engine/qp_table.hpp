#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "device/engine/packet_handler.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::device {

/// The QP numbers that this process has leased, and the QP that has each of them.
class QpTable {
public:
    PacketHandler* find(std::uint32_t qpn) const REQUIRES_SHARED(the_object_lock) {
        const std::uint32_t block = qpn / fabric::qp_block_size;
        if (block >= blocks_.size() || !blocks_[block]) return nullptr;
        return blocks_[block]->handlers[qpn % fabric::qp_block_size];
    }

    /// Frames may still be on their way to a number that has just been freed, so it is reused only
    /// after many others. That needs a reserve of free numbers.
    bool needs_numbers() const REQUIRES(the_object_lock) {
        return free_.size() <= fabric::qp_block_size / 2;
    }
    bool has_numbers() const REQUIRES_SHARED(the_object_lock) { return !blocks_.empty(); }
    void add_block(std::uint32_t first_qpn) REQUIRES(the_object_lock);

    std::uint32_t add(PacketHandler& qp) REQUIRES(the_object_lock);
    void replace(std::uint32_t qpn, PacketHandler* qp) REQUIRES(the_object_lock);
    void remove(std::uint32_t qpn) REQUIRES(the_object_lock);

    void for_each(const std::function<void(PacketHandler&)>& visit) const REQUIRES(the_object_lock);

    /// Marks the QP for a lazy tick (see Timers), or clears its mark.
    void mark(std::uint32_t qpn, bool is_marked) const REQUIRES_SHARED(the_object_lock) {
        auto& word = blocks_[qpn / fabric::qp_block_size]->marks[qpn % fabric::qp_block_size / 64];
        const std::uint64_t bit = std::uint64_t{1} << qpn % 64;
        is_marked ? word |= bit : word &= ~bit;
    }
    void tick_marked() const REQUIRES_SHARED(the_object_lock);

private:
    struct Block {
        std::array<PacketHandler*, fabric::qp_block_size> handlers{};
        std::array<std::atomic<std::uint64_t>, fabric::qp_block_size / 64> marks{};
    };

    std::vector<std::unique_ptr<Block>> blocks_ GUARDED_BY(the_object_lock);
    std::deque<std::uint32_t> free_ GUARDED_BY(the_object_lock);
};

}  // namespace softhca::device
