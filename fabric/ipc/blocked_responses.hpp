#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace softhca::fabric {

/// The requester QPs whose response or acknowledgement is waiting for room in a ring. It lies in
/// shared memory. A responder inserts its peer, which then does not take the delay for a loss.
class BlockedResponses {
public:
    bool contains(std::uint32_t qpn) const { return (words_[index(qpn)] & bit(qpn)) != 0; }
    void insert(std::uint32_t qpn) { words_[index(qpn)] |= bit(qpn); }
    void erase(std::uint32_t qpn) {
        if (contains(qpn)) words_[index(qpn)] &= ~bit(qpn);
    }

private:
    static constexpr std::uint32_t qp_numbers = 1U << 24;

    static std::uint32_t index(std::uint32_t qpn) { return qpn % qp_numbers / 32; }
    static std::uint32_t bit(std::uint32_t qpn) { return 1U << qpn % 32; }

    std::array<std::atomic<std::uint32_t>, qp_numbers / 32> words_;
};

}  // namespace softhca::fabric
