// A process on one machine lends a block of memory, which the test writes and reads back.
#pragma once

#include "tests/verbs-provider/verbs/lan.hpp"

namespace softhca::tests {

inline constexpr std::size_t block_size = 1 << 20;

/// Lends a block of memory to one QP, and makes no calls until the test ends.
inline std::function<void(const SideChannel&)> lender_on(const Machine& machine) {
    return [&machine](const SideChannel& test) {
        test.hear<char>();
        const Device device = machine.open();
        const Buffer block(device, block_size);
        const Qp qp(device);
        test.connect(qp);
        test.tell(block.remote());
        for (;;) pause();
    };
}

struct Borrower {
    Borrower(const Device& device, const Peer& lender, const QpOptions& options = {})
        : qp(device, options), out(device, block_size), back(device, block_size) {
        lender.tell('.');
        lender.connect(qp);
        block = lender.hear<Remote>();
    }

    void post_round() {
        out.fill(++rounds);
        qp.post({.opcode = IBV_WR_RDMA_WRITE, .local = {out.all()}, .remote = block});
        qp.post({.opcode = IBV_WR_RDMA_READ, .local = {back.all()}, .remote = block});
    }
    bool round_succeeds() const {
        const ibv_wc write = qp.next(), read = qp.next();
        EXPECT_THAT((std::array{write, read}), ::testing::Each(Succeeded()));
        return read.status == IBV_WC_SUCCESS && out.bytes == back.bytes;
    }
    /// Writes the block and reads it back.
    bool round_trip() {
        post_round();
        return round_succeeds();
    }

    Qp qp;
    Buffer out, back;
    Remote block;
    unsigned rounds = 0;
};

}  // namespace softhca::tests
