#include "daemon/subnet/pkeys.hpp"

#include <gtest/gtest.h>

namespace softhca::daemon::subnet {
namespace {

const fabric::EndPort end_port{.pkeys = {0x0001, 0x0002, 0x8002, 0x8002}};

TEST(FindPkey, PrefersTheFirstEntryOfAFullMember) {
    EXPECT_EQ(find_pkey(end_port, 0x8002), 2);
    EXPECT_EQ(find_pkey(end_port, 0x0002), 2);
}

TEST(FindPkey, LetsALimitedMemberAcceptOnlyAFullOne) {
    EXPECT_EQ(find_pkey(end_port, 0x8001), 0);
    EXPECT_EQ(find_pkey(end_port, 0x0001), std::nullopt);
}

TEST(FindPkey, MatchesNeitherAnotherPartitionNorAnEmptyEntry) {
    EXPECT_EQ(find_pkey(end_port, 0xffff), std::nullopt);
    EXPECT_EQ(find_pkey(end_port, 0x8000), std::nullopt);
}

}  // namespace
}  // namespace softhca::daemon::subnet
