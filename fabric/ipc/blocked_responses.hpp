#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace softhca::device {

/// The QPs of a fabric for which a response or an acknowledgement waits for room in a ring. It lies
/// in shared memory: a responder enters its peer, who then knows that the silence is no loss.
class WaitingAnswers {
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

}  // namespace softhca::device
