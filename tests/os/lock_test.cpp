#include <gtest/gtest.h>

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
        EXPECT_FALSE(lock.try_lock_for(std::chrono::milliseconds(1)));
        const std::shared_lock also(lock);
    }).join();
    reading.unlock();
    EXPECT_TRUE(lock.try_lock_for({}));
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
    std::vector<std::jthread> threads(20);  // more than it has stripes
    for (std::jthread& thread : threads) thread = std::jthread(work);
    threads.clear();
    EXPECT_EQ(second, 20 * 1000 / 50);
}

}  // namespace
}  // namespace softhca::os
