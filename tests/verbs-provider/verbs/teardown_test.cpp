// Destroying objects whose events and completions lie unread.
#include <algorithm>
#include <ctime>
#include <deque>
#include <fstream>
#include <list>
#include <optional>
#include <random>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

/// How many bytes this thread has read, from pipes too. 0 if the kernel does not count.
std::uint64_t bytes_read() {
    std::string name;
    std::uint64_t count = 0;
    std::ifstream("/proc/thread-self/io") >> name >> count;
    return count;
}

class Teardown : public VerbsTest {
protected:
    /// More events than a pipe holds.
    static constexpr std::size_t many = 9000;

    /// Leaves every hundredth.
    static void thin_out(std::list<Qp>& qps) {
        const std::uint64_t before = bytes_read();
        std::size_t index = 0;
        qps.remove_if([&](const Qp&) { return index++ % 100 != 0; });
        EXPECT_LT(bytes_read() - before, many * 2048) << "each has read the others' events again";
    }
};

TEST_F(Teardown, OfManyQpsLeavesTheOthersAsynchronousEventsInOrder) {
    const auto cq = device.create_cq(1);
    const auto srq = create_srq(device.pd.get());
    std::list<Qp> qps;
    while (qps.size() < many) {
        qps.emplace_back(device, QpOptions{.capacity{}, .shared_cq = cq.get(), .srq = srq.get()})
            .enter(IBV_QPS_INIT);
        qps.back().enter(IBV_QPS_ERR);
    }
    thin_out(qps);
    for (const Qp& qp : qps) ASSERT_EQ(next_async_event(device).element.qp, qp.qp.get());
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(Teardown, OfManyCqsLeavesTheOthersCompletionEventsInOrder) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    std::list<Qp> qps;
    while (qps.size() < many) {
        const Qp& qp = qps.emplace_back(
            device, QpOptions{.capacity{0, 1}, .cq_entries = 1, .channel = channel.get()});
        qp.enter(IBV_QPS_INIT);
        qp.receive();
        must(ibv_req_notify_cq(qp.cq, 0), "ibv_req_notify_cq");
        qp.enter(IBV_QPS_ERR);
    }
    thin_out(qps);
    for (const Qp& qp : qps) ASSERT_EQ(next_cq_event(channel.get()), qp.cq);
    EXPECT_FALSE(is_readable(channel->fd));
}

TEST_F(Teardown, OfQpsTakesExactlyTheirCompletionsAndFreesTheirRoom) {
    std::size_t capacity = 32;
    const auto cq = device.create_cq(static_cast<int>(capacity));
    std::vector<std::optional<Qp>> qps(8);
    std::deque<std::pair<std::size_t, std::uint64_t>> expected;  // a QP's index, and a wr_id
    std::mt19937 random(1);
    for (std::uint64_t step = 0; step < 20'000; ++step) {
        const std::size_t index = random() % qps.size();
        const unsigned choice = random() % 32;
        if (!qps[index] || choice < 2) {
            if (qps[index] && choice == 0) {
                qps[index]->enter(IBV_QPS_RESET);
            } else {
                qps[index].emplace(device, QpOptions{.shared_cq = cq.get()});
            }
            std::erase_if(expected, [&](const auto& entry) { return entry.first == index; });
            qps[index]->enter(IBV_QPS_INIT);
            qps[index]->enter(IBV_QPS_ERR);
        } else if (choice == 2) {
            capacity = std::max<std::size_t>(expected.size(), 16 + random() % 32);
            ASSERT_EQ(ibv_resize_cq(cq.get(), static_cast<int>(capacity)), 0);
        } else if (choice < 8) {
            std::vector<ibv_wc> polled(1 + random() % 4);
            const std::size_t count = std::min(polled.size(), expected.size());
            ASSERT_EQ(ibv_poll_cq(cq.get(), static_cast<int>(polled.size()), polled.data()),
                      static_cast<int>(count));
            for (std::size_t i = 0; i < count; ++i, expected.pop_front())
                ASSERT_EQ(polled[i].wr_id, expected.front().second);
        } else if (expected.size() < capacity) {
            qps[index]->receive({}, step);
            expected.emplace_back(index, step);
        }
    }
    EXPECT_FALSE(is_readable(device.context->async_fd)) << "the CQ has overrun";
}

TEST_F(Teardown, OfAQpLeavesNoCompletionThatRaisesAnEvent) {
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    const auto cq = device.create_cq(4, channel.get());
    const Pair pair(device, {.shared_cq = cq.get()}, {});
    pair.a.receive();
    ASSERT_THAT(pair.b.perform({}), Succeeded());
    {
        const Qp doomed(device, {.shared_cq = cq.get()});
        doomed.enter(IBV_QPS_INIT);
        doomed.receive();
        doomed.enter(IBV_QPS_ERR);
    }
    must(ibv_req_notify_cq(cq.get(), 1), "ibv_req_notify_cq");
    EXPECT_FALSE(is_readable(channel->fd));
    EXPECT_THAT(completions_in(cq.get()), ElementsAre(Succeeded()));
}

TEST_F(Teardown, IsNotSlowedByArmingACqThatIsFullOfCompletions) {
    constexpr int count = 20'000;
    const auto channel = own(ibv_create_comp_channel(device.context.get()));
    const auto cq = device.create_cq(count, channel.get());
    const Pair pair(device, {.shared_cq = cq.get()}, {});
    const std::clock_t start = std::clock();
    for (int i = 0; i < count; ++i) {
        pair.a.receive();
        ASSERT_THAT(pair.b.perform({}), Succeeded());
    }
    const std::clock_t filled = std::clock();
    for (int i = 0; i < count; ++i) must(ibv_req_notify_cq(cq.get(), 1), "ibv_req_notify_cq");
    EXPECT_LT(std::clock() - filled, 3 * (filled - start)) << "each has searched the whole CQ";

    EXPECT_FALSE(is_readable(channel->fd));
    must(ibv_req_notify_cq(cq.get(), 0), "ibv_req_notify_cq");
    EXPECT_EQ(next_cq_event(channel.get()), cq.get());
}

}  // namespace
}  // namespace softhca::tests
