#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "device/engine/packet_handler.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::device {

/// The QP numbers that this process has leased, and who answers to each.
class StationTable {
public:
    Station* find(std::uint32_t qpn) const {
        const std::uint32_t block = qpn / qp_block_size;
        if (block >= blocks_.size() || !blocks_[block]) return nullptr;
        return blocks_[block]->stations[qpn % qp_block_size];
    }

    /// A number that has just been freed may still have frames on their way, so it rests behind
    /// others. That takes some numbers in reserve.
    bool needs_numbers() const { return free_.size() <= qp_block_size / 2; }
    void add_block(std::uint32_t first_qpn);

    std::uint32_t add(Station& station);
    void replace(std::uint32_t qpn, Station* station);
    void remove(std::uint32_t qpn);

    void for_each(const std::function<void(Station&)>& visit) const;

    /// Marks cost the data path no lock, and clearing one leaves nothing behind to be visited.
    void mark(std::uint32_t qpn, bool is_marked) const {
        auto& word = blocks_[qpn / qp_block_size]->marks[qpn % qp_block_size / 64];
        const std::uint64_t bit = std::uint64_t{1} << qpn % 64;
        is_marked ? word |= bit : word &= ~bit;
    }
    void for_each_marked(const std::function<void(Station&)>& visit) const;

private:
    struct Block {
        std::array<Station*, qp_block_size> stations{};
        std::array<std::atomic<std::uint64_t>, qp_block_size / 64> marks{};
    };

    std::vector<std::unique_ptr<Block>> blocks_;
    std::deque<std::uint32_t> free_;
};

}  // namespace softhca::device
