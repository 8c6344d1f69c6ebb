#include <cstring>
#include <deque>

#include "tests/transport/rc_pair.hpp"

namespace softhca::transport {
namespace {

/// Bulk transfers between two machines, by default through 1 GB/s in frames of 4 KiB.
struct Load {
    Operation operation = Operation::write;
    std::uint8_t max_rd_atomic = max_rd_atomic_limit;
    std::uint32_t qps = 1;
    std::uint32_t messages = 64;  ///< in all
    std::size_t queue = unlimited;
    std::size_t max_in_flight = unlimited;
    Duration round_trip = 50us;
    double drop = 0;
    bool is_lossy = true;
};

struct Figures {
    bool is_intact = true;
    bool suits_soft_roce = true;
    double goodput = 0;  ///< as a share of the bottleneck's rate
    double resent = 0;   ///< frames of data beyond those needed, as a share of those
};

/// Soft-RoCE keeps the last few reads that it carried out. It drops a duplicate that does not lie
/// within one of them, or that begins before an earlier duplicate of the same one.
bool soft_roce_would_answer(const std::vector<SentFrame>& log, const Node& requester) {
    struct Kept {
        std::uint32_t begin;
        std::uint32_t end;
    };
    std::deque<Kept> kept;
    for (const SentFrame& sent : log) {
        if (sent.from != &requester || sent.outcome != FrameOutcome::delivered ||
            sent.packet.opcode != Opcode::read_request)
            continue;
        const std::uint32_t begin = sent.packet.psn.value();
        const std::uint32_t end =
            begin + requester.attributes.packets_for(sent.packet.remote.length);
        const std::uint32_t expected = kept.empty() ? 0 : kept.back().end;
        if (begin == expected) {
            kept.push_back({begin, end});
            if (kept.size() > requester.attributes.max_rd_atomic) kept.pop_front();
        } else if (begin < expected) {
            const auto original = std::ranges::find_if(
                kept, [&](const Kept& read) { return read.begin <= begin && end <= read.end; });
            if (original == kept.end()) return false;
            original->begin = begin;
        }
    }
    return true;
}

Figures carry(const Load& load) {
    constexpr std::uint32_t mtu = 4096;
    constexpr std::uint32_t size = 64 * mtu;
    static const Contents message = pattern(size);
    const bool is_read = load.operation == Operation::read;

    Network network;
    network.conditions = {.latency = load.round_trip / 2,
                          .max_in_flight = load.max_in_flight,
                          .switch_config = sim::SwitchConfig{.rate = 8e9, .frames = load.queue},
                          .drop = load.drop};
    struct Connection {
        Connection(Network& network, std::uint32_t qp)
            : a(network, "198.51.100.1", qp), b(network, "198.51.100.2", qp) {}
        Node a;
        Node b;
        Sge local = empty_buffer(a, size);
        Sge remote = empty_buffer(b, size);
        std::uint32_t posted = 0;
    };
    std::deque<Connection> connections;
    for (std::uint32_t qp = 0; qp < load.qps; ++qp) {
        auto& [a, b, local, remote, posted] = connections.emplace_back(network, 0x10 + qp);
        for (Node* node : {&a, &b}) {
            node->attributes.mtu = mtu;
            node->attributes.is_lossy = load.is_lossy;
            node->attributes.max_rd_atomic = node->attributes.max_dest_rd_atomic =
                load.max_rd_atomic;
        }
        a.connect(b, Psn(0), Psn(0));
        b.connect(a, Psn(0), Psn(0));
        std::memcpy(bytes_at(is_read ? remote : local).data(), message.data(), size);
    }

    Figures figures;
    const Time start = network.now();
    const std::uint32_t each = load.messages / load.qps;
    for (bool is_done = false; !is_done; network.run_for(100us)) {
        is_done = true;
        for (auto& [a, b, local, remote, posted] : connections) {
            for (; posted < each && posted < a.completions().size() + 32; ++posted) {
                if (load.operation == Operation::send) b.post_receive(posted, {remote});
                a.post({.operation = load.operation,
                        .signaled = true,
                        .remote_key = remote.key,
                        .remote_address = remote.address},
                       {local});
            }
            is_done &= a.completions().size() == each;
        }
    }
    for (const auto& [a, b, local, remote, posted] : connections) {
        figures.is_intact &= statuses(a.completions()) == successes(each) &&
                             contents(is_read ? local : remote) == message;
        figures.suits_soft_roce &= soft_roce_would_answer(network.log(), a);
    }
    const double needed = 64.0 * each * load.qps;
    const auto frames = std::ranges::count(network.log(), mtu, &SentFrame::payload_size);
    figures.goodput = needed * mtu / static_cast<double>((network.now() - start).count());
    figures.resent = static_cast<double>(frames) / needed - 1;
    return figures;
}

void expect_flow(const Load& load, double least_goodput, double most_resent) {
    SCOPED_TRACE(testing::Message() << load.qps << " QPs, a queue of " << load.queue);
    const Figures figures = carry(load);
    EXPECT_TRUE(figures.is_intact);
    EXPECT_TRUE(figures.suits_soft_roce);
    EXPECT_GT(figures.goodput, least_goodput);
    EXPECT_LT(figures.resent, most_resent);
}

class RcBottleneck : public testing::TestWithParam<Operation> {};
INSTANTIATE_TEST_SUITE_P(Each, RcBottleneck,
                         testing::Values(Operation::write, Operation::send, Operation::read));

TEST_P(RcBottleneck, AFixedWindowCollapses) {
    const Figures figures =
        carry({.operation = GetParam(), .messages = 8, .queue = 32, .is_lossy = false});
    EXPECT_LT(figures.goodput, 0.05);
    EXPECT_GT(figures.resent, 2);
}

TEST_P(RcBottleneck, OneQpNearlyFillsIt) {
    expect_flow({.operation = GetParam(), .queue = 8}, 0.65, 0.15);
    expect_flow({.operation = GetParam(), .queue = 32}, 0.75, 0.15);
    expect_flow({.operation = GetParam(), .queue = 256}, 0.9, 0.01);
}

TEST_P(RcBottleneck, DozensOfQpsShareIt) {
    expect_flow({.operation = GetParam(), .qps = 32, .messages = 128, .queue = 8}, 0.15, 0.35);
    expect_flow({.operation = GetParam(), .qps = 32, .queue = 256}, 0.6, 0.5);
}

TEST_P(RcBottleneck, OneFrameInAHundredLostEachWayCostsFewResends) {
    expect_flow({.operation = GetParam(), .drop = 0.01}, 0.2, 0.3);
}

TEST_P(RcBottleneck, ALongRoundTripIsNotTakenForLoss) {
    expect_flow({.operation = GetParam(), .round_trip = 20ms}, 0.025, 0.02);
}

TEST(RcReadsInPieces, OneRequestAtATimeStillObeysTheWindow) {
    const Operation read = Operation::read;
    expect_flow({.operation = read, .max_rd_atomic = 1, .queue = 8}, 0.07, 0.05);
    expect_flow({.operation = read, .max_rd_atomic = 1, .queue = 32}, 0.25, 0.05);
    expect_flow({.operation = read, .max_rd_atomic = 1, .queue = 256}, 0.8, 0.01);
    expect_flow({.operation = read, .max_rd_atomic = 1, .drop = 0.01}, 0.1, 0.1);
}

TEST(RcReadsInPieces, AResponderThatIsStillAnsweringTheOriginalIsNotOverrun) {
    for (const std::uint8_t limit : Contents{1, 2, 16}) {
        expect_flow({.operation = Operation::read,
                     .max_rd_atomic = limit,
                     .max_in_flight = 4,
                     .drop = 0.02},
                    0.03, 0.3);
    }
}

class RcLossyPath : public RcPair {
protected:
    RcLossyPath() {
        a.attributes.is_lossy = true;
        connect(Psn(0x100));
    }

    void partition_for(Duration length) {
        network.conditions.drop = 1;
        network.after(length, [this] { network.conditions.drop = 0; });
    }
};

TEST_F(RcLossyPath, ALongReadGoesInPiecesAndAFenceWaitsForThemAll) {
    const Sge fetched = read(full_buffer(b, 20'000));
    post(Operation::write, {full_buffer(a, 8)}, empty_buffer(b, 8), {.fenced = true});
    network.run_until_idle();
    EXPECT_EQ(trace(a), "0c@100 0c@110 0a@114");
    EXPECT_EQ(sent_by(a)[2].time - sent_by(a)[1].time, round_trip);
    EXPECT_EQ(contents(fetched), pattern(20'000));
}

TEST_F(RcLossyPath, ALostTailIsResentEarlyAndUsesUpNoRetry) {
    a.attributes.retry_count = 1;
    network.drop_first(Opcode::write_only, 3);
    write(8);
    network.run_for(timeout / 4);
    EXPECT_EQ(statuses(a.completions()), successes(1));
}

TEST_F(RcLossyPath, NothingIsResentEarlyWithoutATimeOutOrWithoutRetries) {
    network.detach(b);
    a.attributes.timeout = 0;
    write(8);
    network.run_until_idle();
    a.attributes.timeout = 14;
    a.attributes.retry_count = 0;
    write(8);
    network.run_until_idle();
    EXPECT_EQ(trace(a), "0a@100 0a@101");
}

TEST_F(RcLossyPath, APeerThatPausesGetsFewFramesTwice) {
    network.conditions.burst = 8ms;
    write(1 << 20);
    network.run_until_idle();
    EXPECT_EQ(statuses(a.completions()), successes(1));
    EXPECT_LT(sent_by(a).size(), 1024 + 32);
}

TEST_F(RcLossyPath, TrafficResumesAfterAPartitionAndSoonResendsEarlyAgain) {
    partition_for(7 * timeout);
    write(100'000);
    network.run_until_idle();
    const std::vector<SentFrame> frames = sent_by(a);
    const auto probes =
        std::ranges::count(frames, Opcode::write_only_immediate,
                           [](const SentFrame& sent) { return sent.packet.opcode; });
    EXPECT_LE(probes, 7);  // one for each ACK time-out
    EXPECT_LT(std::ssize(frames) - probes, 98 + 16 + 2 * 14);

    for (int i = 0; i < 200; ++i) {
        write(8);
        network.run_for(timeout);
    }
    network.drop_first(Opcode::write_only);
    write(8);
    network.run_for(3ms);
    EXPECT_EQ(statuses(a.completions()), successes(202));
}

TEST_F(RcLossyPath, ALongerPartitionFailsNeverEarlyAndAtMostFourTimesLate) {
    network.detach(b);
    for (const std::uint8_t code : Contents{1, 8, 9, 14, 20, 31}) {
        for (const std::uint8_t retries : Contents{0, 1, 7}) {
            Node node(network, "198.51.100.3", 0x33);
            node.attributes = {.is_lossy = true, .timeout = code, .retry_count = retries};
            node.connect(b, Psn(0), Psn(0));
            node.post({.operation = Operation::write}, {});
            const Duration budget = 4096ns * (std::int64_t{1} << code) * (retries + 1);
            network.run_for(budget - 1ns);
            EXPECT_THAT(node.completions(), IsEmpty());
            network.run_for(3 * budget);
            EXPECT_THAT(statuses(node.completions()), ElementsAre(Status::retry_exceeded));
            network.detach(node);
        }
    }
}

}  // namespace
}  // namespace softhca::transport
