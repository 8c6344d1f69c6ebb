#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "os/read_mostly_lock.hpp"

namespace softhca::os {
namespace {

TEST(ReadMostlyLock, ReadersShareItAndAWriterThatGivesUpLeavesItOpen) {
    ReadMostlyLock lock;
    std::shared_lock reading(lock);
    std::thread([&] {
        EXPECT_FALSE(std::unique_lock(lock, std::chrono::milliseconds(1)));
        const std::shared_lock also(lock);
    }).join();
    reading.unlock();
    EXPECT_TRUE(std::unique_lock(lock, std::chrono::seconds(0)));
}

TEST(ReadMostlyLock, NobodySeesAWriteHalfDone) {
    ReadMostlyLock lock;
    int first = 0;
    int second = 0;
    const auto work = [&] {
        for (int i = 0; i < 1000; ++i) {
            if (i % 50 == 0) {
                const std::lock_guard writing(lock);
                ++first;
                std::this_thread::yield();
                ++second;
            }
            const std::shared_lock reading(lock);
            ASSERT_EQ(first, second);
        }
    };
    std::vector<std::jthread> threads(40);  // more than it has stripes
    for (std::jthread& thread : threads) thread = std::jthread(work);
    threads.clear();
    EXPECT_EQ(second, 40 * 1000 / 50);
}

TEST(ReadMostlyLock, GracePeriodWaitsForAnOldReaderAndLetsNewOnesIn) {
    using namespace std::chrono_literals;
    ReadMostlyLock lock;
    std::shared_lock old_reader(lock);
    const auto grace_period = std::async(std::launch::async, [&] { lock.wait_for_readers(); });
    EXPECT_EQ(grace_period.wait_for(20ms), std::future_status::timeout);

    // A thread that happens to share the old reader's stripe has to wait, so we try others.
    std::atomic<bool> has_entered = false;
    std::vector<std::jthread> new_readers;
    while (!has_entered && new_readers.size() < 200) {
        new_readers.emplace_back([&] {
            const std::shared_lock reading(lock);
            has_entered = true;
        });
        std::this_thread::sleep_for(50ms);
    }
    EXPECT_TRUE(has_entered);
    EXPECT_EQ(grace_period.wait_for(0s), std::future_status::timeout);
    old_reader.unlock();
}

TEST(ReadMostlyLock, NoReaderUsesWhatWasUnpublishedBeforeAGracePeriod) {
    ReadMostlyLock lock;
    std::vector<int> is_valid(51, 1);
    std::atomic<const int*> published = is_valid.data();
    std::vector<std::jthread> readers(40);  // more than it has stripes
    for (std::jthread& reader : readers) {
        reader = std::jthread([&](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                const std::shared_lock reading(lock);
                const int* value = published;
                std::this_thread::sleep_for(std::chrono::microseconds(100));
                ASSERT_EQ(*value, 1);
            }
        });
    }
    for (std::size_t next = 1; next < is_valid.size(); ++next) {
        published = &is_valid[next];
        lock.wait_for_readers();
        is_valid[next - 1] = 0;
    }
}

}  // namespace
}  // namespace softhca::os
