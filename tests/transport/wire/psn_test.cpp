#include "transport/wire/psn.hpp"

#include <gtest/gtest.h>

namespace softhca::transport {
namespace {

TEST(Psn, WrapsAt24Bits) {
    Psn psn(0xffffff);
    EXPECT_EQ((++psn).value(), 0U);
    EXPECT_EQ((psn - 2).value(), 0xfffffeU);
    EXPECT_EQ((Psn(0xfffffe) + 5).value(), 3U);
    EXPECT_EQ(Psn(0x1000007), Psn(7));
}

TEST(Psn, MeasuresDistanceForwardAcrossTheWrap) {
    EXPECT_EQ(Psn(1).since(Psn(0xfffffe)), 3U);
    EXPECT_EQ(Psn(0xfffffe).since(Psn(1)), Psn::modulus - 3);
}

TEST(Psn, RangeHoldsItsBeginningButNotItsEnd) {
    const Psn begin(0xfffffe);
    const Psn end(2);
    EXPECT_FALSE((begin - 1).within(begin, end));
    EXPECT_TRUE(begin.within(begin, end));
    EXPECT_TRUE((end - 1).within(begin, end));
    EXPECT_FALSE(end.within(begin, end));
    EXPECT_FALSE(begin.within(begin, begin));
}

TEST(Psn, HalfOfAllNumbersAreDuplicates) {
    for (const Psn expected : {Psn(0), Psn(0x800000), Psn(0xffffff)}) {
        EXPECT_EQ(classify(expected, expected), Arrival::expected);
        EXPECT_EQ(classify(expected + 1, expected), Arrival::ahead);
        EXPECT_EQ(classify(expected + 0x7fffff, expected), Arrival::ahead);
        EXPECT_EQ(classify(expected - 1, expected), Arrival::duplicate);
        EXPECT_EQ(classify(expected - 0x800000, expected), Arrival::duplicate);
    }
}

}  // namespace
}  // namespace softhca::transport
