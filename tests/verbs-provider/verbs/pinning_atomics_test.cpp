// Atomic operations on pages that the program protects or has registered on demand.

#include <atomic>
#include <thread>

#include "tests/verbs-provider/verbs/pinning.hpp"

namespace softhca::tests {
namespace {

class PinningAtomics : public Pinning {
protected:
    /// The adapter and the processor add to the same word at once.
    void expect_no_lost_update(Remote remote, std::uint64_t& word) const {
        std::uint64_t own_additions = 0;
        {
            const std::jthread adder([&](const std::stop_token& stop) {
                for (; !stop.stop_requested(); ++own_additions) ++std::atomic_ref(word);
            });
            for (int i = 0; i < 500; ++i) ASSERT_EQ(add_one(pair.a, remote), IBV_WC_SUCCESS);
        }
        EXPECT_EQ(word, own_additions + 500);
    }
};

TEST_F(PinningAtomics, OnDemandAtomicsSurvivePagesThatComeAndGo) {
    const Memory memory = map_private(page_bytes);
    const auto region = register_memory(device, memory, full_access | IBV_ACCESS_ON_DEMAND);
    const std::jthread changer([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            mprotect(memory.data(), page_bytes, PROT_NONE);
            mprotect(memory.data(), page_bytes, read_write);
        }
    });
    for (int refusals = 0, successes = 0; refusals < 50 || successes < 50; ++refusals) {
        const Pair fresh(device);
        ibv_wc_status status = IBV_WC_SUCCESS;
        while ((status = add_one(fresh.a, remote_of(region))) == IBV_WC_SUCCESS) ++successes;
        ASSERT_EQ(status, IBV_WC_REM_ACCESS_ERR);
    }
}

TEST_F(PinningAtomics, AtomicsOnProtectedSharedPagesStayAtomicAgainstTheProcessor) {
    const os::Descriptor file = memory_file(page_bytes);
    const Memory memory = map_file(file, page_bytes);
    const auto region = register_memory(device, memory);
    ASSERT_EQ(mprotect(memory.data(), page_bytes, PROT_READ), 0);
    expect_no_lost_update(remote_of(region),
                          *reinterpret_cast<std::uint64_t*>(map_file(file, page_bytes).data()));
}

TEST_F(PinningAtomics, OnDemandAtomicsStayAtomicAgainstTheProcessor) {
    Buffer counter(device, 8, full_access | IBV_ACCESS_ON_DEMAND);
    expect_no_lost_update(counter.remote(), counter.word());
}

}  // namespace
}  // namespace softhca::tests
