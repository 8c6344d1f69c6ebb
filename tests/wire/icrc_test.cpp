#include "transport/wire/icrc.hpp"

#include <gtest/gtest.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "tests/wire/frames.hpp"

namespace softhca::transport {
namespace {

std::uint32_t reference_icrc(Bytes bytes) {
    constexpr std::array<std::uint8_t, 8> ones{255, 255, 255, 255, 255, 255, 255, 255};
    return crc32_gzip_refl(crc32_gzip_refl(0, ones.data(), ones.size()), bytes.data(),
                           bytes.size());
}

class IcrcKernel : public testing::TestWithParam<CrcKernel> {
protected:
    void SetUp() override {
        if (GetParam() > best_crc_kernel()) GTEST_SKIP() << "this processor lacks the instructions";
    }

    /// Both buffers end where the bytes do, and the copy is aligned unlike the source.
    void check(std::size_t size, std::size_t offset) {
        const Buffer source = to_buffer(Bytes(data).first(offset + size));
        const Bytes bytes = Bytes(source).last(size);
        const std::size_t margin = 1 + offset * 7 % 32;
        Buffer copy(margin + size, 0xee);
        Buffer expected_copy = copy;
        std::ranges::copy(bytes, expected_copy.begin() + margin);

        Icrc reading(GetParam());
        reading.add(bytes);
        Icrc copying(GetParam());
        copying.add(bytes, copy.data() + margin);

        ASSERT_EQ(reading.value(), reference_icrc(bytes)) << size << " bytes at " << offset;
        ASSERT_EQ(copying.value(), reference_icrc(bytes)) << size << " bytes at " << offset;
        ASSERT_EQ(copy, expected_copy) << size << " bytes at " << offset;

        std::ranges::fill(copy, 0xee);
        Icrc streaming(GetParam());
        streaming.add(bytes, copy.data() + margin, Stores::streaming);
        ASSERT_EQ(streaming.value(), reference_icrc(bytes)) << size << " bytes at " << offset;
        ASSERT_EQ(copy, expected_copy) << size << " bytes at " << offset;
    }

    const Buffer data = noise(70'000);
};

TEST_P(IcrcKernel, AgreesWithIsalAtEveryLengthAndAlignment) {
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
        Icrc icrc(GetParam());
        icrc.add(bytes.first(split));
        icrc.add(bytes.subspan(split));
        ASSERT_EQ(icrc.value(), reference_icrc(bytes)) << "split at " << split;
    }
}

TEST_P(IcrcKernel, TakesWordsAsTheyLieInMemory) {
    Icrc icrc(GetParam());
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

std::string kernel_name(const testing::TestParamInfo<CrcKernel>& kernel) {
    return std::array{"Isal", "Clmul", "WideClmul"}.at(kernel.index);
}

INSTANTIATE_TEST_SUITE_P(Each, IcrcKernel,
                         testing::Values(CrcKernel::isal, CrcKernel::clmul, CrcKernel::wide_clmul),
                         kernel_name);

}  // namespace
}  // namespace softhca::transport
