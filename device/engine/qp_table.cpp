#include "device/engine/qp_table.hpp"

#include <bit>

namespace softhca::device {

void StationTable::add_block(std::uint32_t first_qpn) {
    const std::uint32_t block = first_qpn / qp_block_size;
    if (block >= blocks_.size()) blocks_.resize(block + 1);
    blocks_[block] = std::make_unique<Block>();
    for (std::uint32_t i = 0; i < qp_block_size; ++i) free_.push_back(first_qpn + i);
}

std::uint32_t StationTable::add(Station& station) {
    const std::uint32_t qpn = free_.front();
    free_.pop_front();
    replace(qpn, &station);
    return qpn;
}

void StationTable::replace(std::uint32_t qpn, Station* station) {
    blocks_[qpn / qp_block_size]->stations[qpn % qp_block_size] = station;
    mark(qpn, false);
}

void StationTable::remove(std::uint32_t qpn) {
    replace(qpn, nullptr);
    try {
        free_.push_back(qpn);
    } catch (const std::bad_alloc&) {
        // Destroying a QP cannot fail, so its number stays unused.
    }
}

void StationTable::for_each(const std::function<void(Station&)>& visit) const {
    for (const auto& block : blocks_) {
        if (!block) continue;
        for (Station* station : block->stations) {
            if (station != nullptr) visit(*station);
        }
    }
}

void StationTable::for_each_marked(const std::function<void(Station&)>& visit) const {
    for (const auto& block : blocks_) {
        for (std::size_t word = 0; block && word < block->marks.size(); ++word) {
            for (std::uint64_t bits = block->marks[word]; bits != 0; bits &= bits - 1) {
                visit(*block->stations[word * 64 + std::countr_zero(bits)]);
            }
        }
    }
}

}  // namespace softhca::device
