#include "device/engine/qp_table.hpp"

#include <bit>

namespace softhca::device {

void QpTable::add_block(std::uint32_t first_qpn) {
    const std::uint32_t block = first_qpn / fabric::qp_block_size;
    if (block >= blocks_.size()) blocks_.resize(block + 1);
    blocks_[block] = std::make_unique<Block>();
    for (std::uint32_t i = 0; i < fabric::qp_block_size; ++i) free_.push_back(first_qpn + i);
}

std::uint32_t QpTable::add(PacketHandler& qp) {
    const std::uint32_t qpn = free_.front();
    free_.pop_front();
    replace(qpn, &qp);
    return qpn;
}

void QpTable::replace(std::uint32_t qpn, PacketHandler* qp) {
    blocks_[qpn / fabric::qp_block_size]->handlers[qpn % fabric::qp_block_size] = qp;
    mark(qpn, false);
}

void QpTable::remove(std::uint32_t qpn) {
    replace(qpn, nullptr);
    try {
        free_.push_back(qpn);
    } catch (const std::bad_alloc&) {
        // Destroying a QP cannot fail, so its number stays unused.
    }
}

void QpTable::for_each(const std::function<void(PacketHandler&)>& visit) const {
    for (const auto& block : blocks_) {
        if (!block) continue;
        for (PacketHandler* qp : block->handlers) {
            if (qp != nullptr) visit(*qp);
        }
    }
}

void QpTable::tick_marked() const {
    for (const auto& block : blocks_) {
        for (std::size_t word = 0; block && word < block->marks.size(); ++word) {
            for (std::uint64_t bits = block->marks[word]; bits != 0; bits &= bits - 1) {
                block->handlers[word * 64 + std::countr_zero(bits)]->tick(transport::lazy_tick);
            }
        }
    }
}

}  // namespace softhca::device
