#include "transport/wire/icrc.hpp"

#include <boost/crc.hpp>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "tests/transport/wire/frames.hpp"

namespace softhca::transport {
namespace {

std::uint32_t reference_icrc(Bytes bytes, std::uint64_t lrh_in_memory = ~std::uint64_t{0}) {
    boost::crc_32_type crc;
    crc.process_bytes(&lrh_in_memory, sizeof lrh_in_memory);
    crc.process_bytes(bytes.data(), bytes.size());
    return crc.checksum();
}

class IcrcKernel : public testing::TestWithParam<std::size_t> {
protected:
    static CrcKernel kernel() { return static_cast<CrcKernel>(GetParam()); }

    void SetUp() override {
        if (kernel() > best_crc_kernel()) GTEST_SKIP() << "this processor lacks the instructions";
    }

    /// Both buffers end where the bytes do, and the copy is aligned unlike the source.
    void check(std::size_t size, std::size_t offset) {
        const Buffer source = to_buffer(Bytes(data).first(offset + size));
        const Bytes bytes = Bytes(source).last(size);
        const std::uint32_t expected = reference_icrc(bytes);
        const std::size_t margin = 1 + offset * 7 % 32;
        Buffer copy(margin + size, 0xee);
        Buffer expected_copy = copy;
        std::ranges::copy(bytes, expected_copy.begin() + margin);

        Icrc reading(kernel());
        reading.add(bytes);
        Icrc copying(kernel());
        copying.add(bytes, copy.data() + margin);

        ASSERT_EQ(reading.value(), expected) << size << " bytes at " << offset;
        ASSERT_EQ(copying.value(), expected) << size << " bytes at " << offset;
        ASSERT_EQ(copy, expected_copy) << size << " bytes at " << offset;

        std::ranges::fill(copy, 0xee);
        copy_streaming(bytes, copy.data() + margin);
        ASSERT_EQ(copy, expected_copy) << size << " bytes at " << offset;
    }

    const Buffer data = noise(70'000);
};

TEST_P(IcrcKernel, AgreesWithBoostAtEveryLengthAndAlignment) {
    for (std::size_t offset = 0; offset < 32; ++offset) {
        for (std::size_t size = 0; size <= 600; ++size)
            ASSERT_NO_FATAL_FAILURE(check(size, offset));
        for (const std::size_t size : {1024, 2047, 2048, 2049, 4095, 4096, 4097, 65'537}) {
            ASSERT_NO_FATAL_FAILURE(check(size, offset));
        }
    }
}

TEST_P(IcrcKernel, DoesNotDependOnWhereTheInputIsSplit) {
    const Bytes bytes = Bytes(data).first(600);
    for (std::size_t split = 0; split <= bytes.size(); ++split) {
        Icrc icrc(kernel());
        icrc.add(bytes.first(split));
        icrc.add(bytes.subspan(split));
        ASSERT_EQ(icrc.value(), reference_icrc(bytes)) << "split at " << split;
    }
}

TEST_P(IcrcKernel, TakesWordsAsTheyLieInMemory) {
    Icrc icrc(kernel());
    std::size_t size = 0;
    const auto add = [&](auto word) {
        std::memcpy(&word, &data[size], sizeof word);
        size += sizeof word;
        icrc.add_word(word);
        EXPECT_EQ(icrc.value(), reference_icrc(Bytes(data).first(size))) << size << " bytes";
    };
    for (int round = 0; round < 5; ++round) {
        add(std::uint64_t{});
        add(std::uint8_t{});
        add(std::uint32_t{});
        add(std::uint16_t{});
    }
}

TEST_P(IcrcKernel, StartsAgainFromAnLrh) {
    constexpr std::uint64_t lrh = 0x0123456789abcdef;
    const Bytes bytes = Bytes(data).first(40);
    Icrc icrc(kernel());
    icrc.restart_with(lrh);
    icrc.add(bytes);
    EXPECT_EQ(icrc.value(), reference_icrc(bytes, lrh));
}

std::string kernel_name(const testing::TestParamInfo<std::size_t>& kernel) {
    return crc_kernel_names.at(kernel.param);
}

INSTANTIATE_TEST_SUITE_P(Each, IcrcKernel, testing::Range(std::size_t{0}, crc_kernel_names.size()),
                         kernel_name);

}  // namespace
}  // namespace softhca::transport
