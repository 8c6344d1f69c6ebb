#include "device/context/key_table.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <stdexcept>

#include "device/context/use_count.hpp"

namespace softhca::device {
namespace {

/// A table whose random source gives the numbers in `script`, and fails when they are used up.
class ScriptedKeys : public ::testing::Test {
protected:
    const KeyTable::Entry* find(std::uint32_t key) {
        const SharedObjectLock lock(object_lock);
        return table.find(key);
    }

    ObjectLock object_lock;
    std::deque<std::uint32_t> script;
    KeyTable table{object_lock, [this] {
                       if (script.empty()) throw std::out_of_range("no more numbers");
                       const std::uint32_t next = script.front();
                       script.pop_front();
                       return next;
                   }};
    std::vector<KeyTable::Entry> entries{2};
};

TEST_F(ScriptedKeys, SkipWhatProgramsUseForNoneAndSlotsThatAreTaken) {
    script = {0x42, 0xffffffff, 0x1000'0100, 0x2000'0100, 0x2000'0200};
    table.insert(entries);
    EXPECT_EQ(find(0x1000'0100), &entries[0]);
    EXPECT_EQ(find(0x2000'0200), &entries[1]);
    EXPECT_EQ(find(0x2000'0100), nullptr);
}

TEST_F(ScriptedKeys, AreAllWithdrawnIfTheSourceFails) {
    script = {0x1000'0100};
    EXPECT_THROW(table.insert(entries), std::out_of_range);
    EXPECT_EQ(find(0x1000'0100), nullptr);
}

TEST_F(ScriptedKeys, SurviveTheTablesGrowthAndGoOneByOne) {
    entries.resize(1000);
    for (std::uint32_t i = 1; i <= entries.size(); ++i) script.push_back(i << 8);
    table.insert(entries);
    for (const KeyTable::Entry& entry : entries) {
        ASSERT_EQ(find(entry.key), &entry);
        table.erase({&entry, 1});
        ASSERT_EQ(find(entry.key), nullptr);
    }
}

TEST(RetiredObject, CannotHaveBeenInUseAndShowsToALateUser) {
    UseCounted region;
    {
        const Use by_window(&region);
        EXPECT_THROW(region.retire("a window"), os::Error);
        EXPECT_FALSE(region.is_retired());
    }
    region.retire("a window");
    const Use late(&region);
    EXPECT_TRUE(late->is_retired());
}

}  // namespace
}  // namespace softhca::device
