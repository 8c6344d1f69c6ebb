#pragma once

#include <algorithm>
#include <cstdlib>

#include "tests/verbs-provider/verbs/mapped_memory.hpp"
#include "tests/verbs-provider/verbs/target.hpp"

namespace softhca::tests {

using ::testing::Each;

inline constexpr bool has_glibc_malloc = !is_sanitized;

inline Memory allocate(std::size_t size) {
    return {static_cast<std::uint8_t*>(std::malloc(size)), size};
}

class Pinning : public VerbsTest {
protected:
    /// Fills the memory with ones first.
    Handle<ibv_mr> pin(Memory memory) const {
        std::ranges::fill(memory, 1);
        return register_memory(device, memory);
    }

    Data read_all(const Handle<ibv_mr>& region) {
        EXPECT_THAT(
            pair.a.perform({IBV_WR_RDMA_READ, {local.part(0, region->length)}, remote_of(region)}),
            Succeeded());
        return copy_of(Memory(local.bytes).first(region->length));
    }

    void write_all(const Handle<ibv_mr>& region, std::uint8_t value) {
        std::ranges::fill(local.bytes, value);
        EXPECT_THAT(
            pair.a.perform({IBV_WR_RDMA_WRITE, {local.part(0, region->length)}, remote_of(region)}),
            Succeeded());
    }

    ibv_wc_status add_one(const Qp& qp, Remote word) const {
        return qp
            .perform({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                      .local = {local.part(0, 8)},
                      .remote = word,
                      .compare_add = 1})
            .status;
    }

    /// The region has kept its ones, and goes on working, apart from the program's `fresh` memory.
    void expect_old_pages(const Handle<ibv_mr>& region, Memory fresh = {}) {
        std::ranges::fill(fresh, 2);
        EXPECT_THAT(read_all(region), Each(1));
        write_all(region, 3);
        EXPECT_THAT(read_all(region), Each(3));
        EXPECT_TRUE(copy_of(fresh) == Data(fresh.size(), 2));
        EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("unmapped while registered")));
    }

    /// The region and `memory` are still the same pages.
    void expect_shared(const Handle<ibv_mr>& region, Memory memory) {
        EXPECT_THAT(read_all(region), Each(1));
        write_all(region, 3);
        EXPECT_THAT(copy_of(memory), Each(3));
        std::ranges::fill(memory, 4);
        EXPECT_THAT(read_all(region), Each(4));
        EXPECT_THAT(messages.lines(), IsEmpty());
    }

    const std::size_t size = 4 * page_bytes;
    Pair pair{device};
    Buffer local{device, size};
    Messages messages;
};

}  // namespace softhca::tests
