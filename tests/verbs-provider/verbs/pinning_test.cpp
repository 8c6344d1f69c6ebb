// Registered memory acts as pinned, whatever the program does to its addresses.
#include "tests/verbs-provider/verbs/pinning.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <cstring>
#include <fstream>
#include <thread>

namespace softhca::tests {
namespace {

/// Larger than any threshold of malloc's, so such a block has a mapping of its own.
constexpr std::size_t huge_block = 40 << 20;

// Pages that go

TEST_F(Pinning, KeepsPagesThatAreUnmappedAndLeavesTheirAddressesFree) {
    const Memory first = map_private(size), second = map_private(size);
    const auto region = pin(first), other = pin(second);
    munmap(first.data(), size);
    munmap(second.data(), size);
    const Memory fresh = map_private(size, first.data());
    if (has_glibc_malloc) {  // a sanitizer leaves no remote addresses for the kept pages
        EXPECT_EQ(fresh.data(), first.data());
    }
    expect_old_pages(region, fresh);
}

TEST_F(Pinning, KeepsPagesThatAreMappedOver) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    expect_old_pages(region, map_private(size, memory.data(), MAP_FIXED));
}

TEST_F(Pinning, KeepsPagesThatAnotherMappingIsMovedOnto) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    mapped_memory(
        mremap(map_private(size).data(), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, memory.data()),
        size);
    expect_old_pages(region, memory);
}

TEST_F(Pinning, KeepsPagesThatAreDiscarded) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    ASSERT_EQ(madvise(memory.data(), size, MADV_DONTNEED), 0);
    EXPECT_THAT(copy_of(memory), Each(0));
    expect_old_pages(region, memory);
}

TEST_F(Pinning, KeepsPagesThatAreCutOffByShrinking) {
    const Memory memory = map_private(2 * size);
    const auto region = pin(memory.last(size));
    mapped_memory(mremap(memory.data(), 2 * size, size, 0), size);
    expect_old_pages(region);
}

TEST_F(Pinning, KeepsPagesThatAreUnmappedThroughSyscall) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    ASSERT_EQ(syscall(SYS_munmap, memory.data(), size), 0);
    expect_old_pages(region, map_private(size, memory.data()));
}

TEST_F(Pinning, KeepsPagesThatWereForbiddenAndThenUnmapped) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    ASSERT_EQ(mprotect(memory.data(), size, PROT_NONE), 0);
    munmap(memory.data(), size);
    expect_old_pages(region);
}

TEST_F(Pinning, KeepsALargeBlockThatIsFreed) {
    const Memory block = allocate(huge_block);
    const auto region = pin(block.subspan(100, size));
    std::free(block.data());
    const Memory fresh = allocate(huge_block);
    expect_old_pages(region, fresh.first(2 * size));
    std::free(fresh.data());
}

TEST_F(Pinning, KeepsAllOfAVeryLargeMapping) {
    const Memory memory = map_private(96 << 20);
    const auto whole = register_memory(device, memory), region = pin(memory.last(size));
    munmap(memory.data(), memory.size());
    expect_old_pages(region);
}

TEST_F(Pinning, KeepsADetachedSystemVSegment) {
    const int id = shmget(IPC_PRIVATE, size, 0600);
    const Memory memory = mapped_memory(shmat(id, nullptr, 0), size);
    shmctl(id, IPC_RMID, nullptr);
    const auto region = pin(memory);
    ASSERT_EQ(shmdt(memory.data()), 0);
    expect_old_pages(region, map_private(size, memory.data()));
}

TEST_F(Pinning, KeepsThePagesOfALibraryThatIsUnloadedAndReplaced) {
    void* first = dlopen("libBrokenLocale.so.1", RTLD_NOW);
    Dl_info file{};
    ASSERT_NE(dladdr(dlsym(first, "__ctype_get_mb_cur_max"), &file), 0);
    const Memory header(static_cast<std::uint8_t*>(file.dli_fbase), page_bytes);
    const Data contents = copy_of(header);
    const auto region = register_memory(device, header, IBV_ACCESS_REMOTE_READ);
    dlclose(dlopen("libanl.so.1", RTLD_NOW));
    EXPECT_EQ(read_all(region), contents);
    EXPECT_THAT(messages.lines(), IsEmpty());

    dlclose(first);
    ASSERT_NE(dlopen("libanl.so.1", RTLD_NOW), nullptr);
    EXPECT_EQ(read_all(region), contents);
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("unmapped while registered")));
}

TEST_F(Pinning, KeepsTheStackOfAThreadThatHasEnded) {
    Handle<ibv_mr> region;
    // Well below the top, where the ending thread still runs.
    const auto on_stack = [](void* bottom, std::size_t length) {
        return Memory(static_cast<std::uint8_t*>(bottom), length);
    };
    std::thread([&] { region = pin(on_stack(alloca(8 * size), size)); }).join();
    // glibc gives the next thread the same stack.
    std::thread([&] { expect_old_pages(region, on_stack(alloca(9 * size), 9 * size)); }).join();
}

TEST_F(Pinning, KeepsSharedMemoryThatShmOpenEmpties) {
    const std::string name = "/softhca-test-" + std::to_string(getpid());
    const os::Descriptor file(shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
    must_succeed(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
    const auto region = pin(map_file(file, size));
    close(shm_open(name.c_str(), O_RDWR | O_TRUNC, 0));
    shm_unlink(name.c_str());
    expect_old_pages(region);
}

/// A way to take the pages of a file away, which leaves the file as long as it was.
using Removal = std::function<void(int file, Memory memory)>;

class PinningOfFiles : public Pinning,
                       public ::testing::WithParamInterface<std::pair<const char*, Removal>> {};

std::string path_of(int file) {
    return "/proc/self/fd/" + std::to_string(file);
}

TEST_P(PinningOfFiles, KeepsPagesThatLeaveTheFile) {
    const os::Descriptor file = memory_file(size);
    const Memory memory = map_file(file, size);
    const auto region = pin(memory);
    GetParam().second(file.get(), memory);
    EXPECT_THAT(read_all(region), Each(1));
    ASSERT_EQ(ftruncate(file.get(), std::ssize(memory)), 0);
    EXPECT_THAT(copy_of(memory), Each(0));
    expect_old_pages(region, memory);
}

INSTANTIATE_TEST_SUITE_P(
    By, PinningOfFiles,
    ::testing::ValuesIn(std::vector<PinningOfFiles::ParamType>{
        {"ftruncate", [](int file, Memory) { must_succeed(ftruncate(file, 0), "ftruncate"); }},
        {"truncate",
         [](int file, Memory) { must_succeed(truncate(path_of(file).c_str(), 0), "truncate"); }},
        {"open", [](int file, Memory) { close(open(path_of(file).c_str(), O_WRONLY | O_TRUNC)); }},
        {"fopen", [](int file, Memory) { std::ofstream{path_of(file)}; }},
        {"fallocate",
         [](int file, Memory memory) {
             fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, std::ssize(memory));
         }},
        {"madvise",
         [](int, Memory memory) { madvise(memory.data(), memory.size(), MADV_REMOVE); }}}),
    [](const auto& way) { return way.param.first; });

TEST_F(Pinning, SurvivesATruncationAtTheDescriptorLimit) {
    if (!may_use_up_descriptors()) GTEST_SKIP() << "UBSan needs descriptors of its own";
    const os::Descriptor file = memory_file(size);
    const auto region = pin(map_file(file, size));
    write_all(region, 1);  // the rings exist from here on
    without_descriptors([&] { EXPECT_EQ(ftruncate(file.get(), 0), 0); });
    write_all(region, 3);
    EXPECT_THAT(read_all(region), Each(3));
}

// Pages that stay

TEST_F(Pinning, SharesPagesThatHaveMoved) {
    const Memory memory = map_private(size), target = map_private(2 * size);
    const auto region = pin(memory);
    mapped_memory(
        mremap(memory.data(), size, 2 * size, MREMAP_MAYMOVE | MREMAP_FIXED, target.data()), size);
    const Memory fresh = map_private(size, memory.data());
    expect_shared(region, target.first(size));
    EXPECT_THAT(copy_of(fresh), Each(0));
}

TEST_F(Pinning, SharesPagesThatReallocHasMovedButTellsOfTheirUse) {
    if (!has_glibc_malloc) GTEST_SKIP() << "a sanitizer's realloc copies";
    const Memory block = allocate(huge_block);
    const auto region = pin(block.first(size));
    const auto grown =
        Memory(static_cast<std::uint8_t*>(std::realloc(block.data(), 64 * huge_block)), size);
    ASSERT_NE(grown.data(), region->addr);
    write_all(region, 3);
    EXPECT_THAT(copy_of(grown), Each(3));
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("unmapped while registered")));
    std::free(grown.data());
}

TEST_F(Pinning, NeedsNoSecondCopyOfLargeMemoryThatMovesOrGoes) {
    if (!has_glibc_malloc) GTEST_SKIP() << "a sanitizer's own memory hides the difference";
    const auto peak = [] {
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        return static_cast<std::size_t>(usage.ru_maxrss) * 1024;
    };
    const Memory memory = map_private(huge_block), target = map_private(huge_block);
    std::memset(memory.data(), 1, huge_block);
    const auto whole = register_memory(device, memory), region = pin(memory.last(size));
    const std::size_t before = peak();
    mapped_memory(
        mremap(memory.data(), huge_block, huge_block, MREMAP_MAYMOVE | MREMAP_FIXED, target.data()),
        huge_block);
    munmap(target.data(), huge_block);
    EXPECT_LT(peak(), before + huge_block / 4);
    expect_old_pages(region);
}

TEST_F(Pinning, SaysNothingOfAFileThatIsMappedAgainInPlace) {
    const os::Descriptor file = memory_file(2 * size);
    const Memory memory = map_file(file, 2 * size);
    const auto region = pin(memory.last(size));
    mapped_memory(mmap(memory.data(), 2 * size, read_write, MAP_SHARED | MAP_FIXED, file.get(), 0),
                  size);
    expect_shared(region, memory.last(size));
}

TEST_F(Pinning, SharesWhatIsLeftOfAPartlyUnmappedRegion) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    munmap(&memory[page_bytes], page_bytes);
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_READ, {local.part(0, page_bytes)}, remote_of(region)}),
                Succeeded());
    EXPECT_THAT(messages.lines(), IsEmpty());
    write_all(region, 3);
    EXPECT_THAT(read_all(region), Each(3));
    EXPECT_THAT(copy_of(memory.first(page_bytes)), Each(3));
    EXPECT_THAT(copy_of(memory.last(2 * page_bytes)), Each(3));
}

TEST_F(Pinning, SharesUnmappedPagesWithTheirFile) {
    const os::Descriptor file = memory_file(size);
    const Memory memory = map_file(file, size);
    const auto region = pin(memory);
    munmap(memory.data(), size);
    const Memory again = map_file(file, size);
    write_all(region, 3);
    EXPECT_THAT(copy_of(again), Each(3));
    std::ranges::fill(again, 4);
    EXPECT_THAT(read_all(region), Each(4));
}

TEST_F(Pinning, SharesPagesAfterCallsThatLeaveThem) {
    const os::Descriptor file = memory_file(2 * size), other_file = memory_file(size);
    const Memory memory = map_file(file, size);
    const auto region = pin(memory);
    EXPECT_EQ(madvise(memory.data(), size, MADV_DONTNEED), 0);
    EXPECT_EQ(ftruncate(file.get(), std::ssize(memory) - 1), 0);
    EXPECT_EQ(ftruncate(file.get(), std::ssize(memory)), 0);
    EXPECT_EQ(ftruncate(other_file.get(), 0), 0);
    memory.back() = 1;
    expect_shared(region, memory);
}

TEST_F(Pinning, SharesPagesAfterCallsThatFailWithTheirOwnErrors) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    EXPECT_EQ(mmap(memory.data(), size, read_write, MAP_SHARED | MAP_FIXED, -1, 0), MAP_FAILED);
    EXPECT_EQ(errno, EBADF);
    EXPECT_EQ(syscall(SYS_munmap, &memory[1], size), -1);
    EXPECT_EQ(errno, EINVAL);
    EXPECT_EQ(mprotect(memory.data(), size, PROT_GROWSUP | PROT_GROWSDOWN), -1);
    EXPECT_EQ(errno, EINVAL);
    expect_shared(region, memory);
}

TEST_F(Pinning, LeavesAVeryLargeMappingWholeIfUnmappingItFails) {
    const Memory memory = map_private(80 << 20);
    const auto whole = register_memory(device, memory),
               region = pin(memory.last(2 * size).first(size));
    EXPECT_EQ(syscall(SYS_munmap, memory.data(), std::size_t{1} << 60), -1);
    expect_shared(region, memory.last(2 * size).first(size));
}

TEST_F(Pinning, KeepsTheKernelFromReclaimingLazilyFreedPages) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    ASSERT_EQ(madvise(memory.data(), size, MADV_FREE), 0);
    madvise(memory.data(), size, MADV_PAGEOUT);
    expect_shared(region, memory);
}

TEST_F(Pinning, PassesProtectionsThatStillHoldForTheProgram) {
    const os::Descriptor file = memory_file(size);
    for (const Memory memory : {map_private(size), map_file(file, size)}) {
        for (const int protection : {PROT_READ, PROT_NONE}) {
            const auto region = pin(memory);
            ASSERT_EQ(mprotect(memory.data(), size, protection), 0);
            EXPECT_EQ(add_one(pair.a, remote_of(region)), IBV_WC_SUCCESS);
            EXPECT_EQ(read_all(region)[0], 2);
            write_all(region, 1);
            EXPECT_EQ(error_of(ibv_reg_mr(device.pd.get(), memory.data(), size, full_access)),
                      EFAULT);
            ASSERT_EQ(mprotect(memory.data(), size, read_write), 0);
            EXPECT_THAT(copy_of(memory), Each(1));
        }
    }
}

TEST_F(Pinning, PassesProtectionsAtTheDescriptorLimit) {
    if (!may_use_up_descriptors()) GTEST_SKIP() << "UBSan needs descriptors of its own";
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    write_all(region, 1);
    ASSERT_EQ(mprotect(memory.data(), size, PROT_READ), 0);
    without_descriptors([&] { write_all(region, 3); });
    EXPECT_THAT(copy_of(memory), Each(3));
    EXPECT_EQ(error_of(ibv_reg_mr(device.pd.get(), memory.data(), size, full_access)), EFAULT);
}

// Regions and windows

TEST_F(Pinning, OverlappingRegionsAndWindowsShareTheKeptPagesUntilTheLastGoes) {
    const Memory memory = map_private(size);
    auto first = pin(memory);
    const auto second =
        register_memory(device, memory.last(page_bytes), full_access | IBV_ACCESS_MW_BIND);
    const auto window = own(ibv_alloc_mw(device.pd.get(), IBV_MW_TYPE_1));
    ibv_mw_bind binding{0,
                        IBV_SEND_SIGNALED,
                        {second.get(), remote_of(second).address, 8, IBV_ACCESS_REMOTE_ATOMIC}};
    must(ibv_bind_mw(pair.b.qp.get(), window.get(), &binding), "ibv_bind_mw");
    EXPECT_THAT(pair.b.next(), Succeeded());
    munmap(memory.data(), size);

    write_all(first, 3);
    first.reset();
    EXPECT_THAT(read_all(second), Each(3));
    EXPECT_EQ(add_one(pair.a, {remote_of(second).address, window->rkey}), IBV_WC_SUCCESS);
    EXPECT_EQ(read_all(second)[0], 4);
}

TEST_F(Pinning, ChangingOnlyARegionsRightsKeepsItsPages) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    map_private(size, memory.data(), MAP_FIXED);
    ASSERT_EQ(ibv_rereg_mr(region.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                           full_access & ~IBV_ACCESS_REMOTE_ATOMIC),
              0);
    expect_old_pages(region, memory);
}

TEST_F(Pinning, DeregistrationFreesThePagesThatNoOtherRegionNeeds) {
    if (!has_glibc_malloc) GTEST_SKIP() << "a sanitizer's own memory hides the difference";
    const Memory memory = map_private(32 << 20);
    auto whole = pin(memory);
    const auto part = pin(memory.last(size));
    munmap(memory.data(), memory.size());
    const std::size_t before = resident_bytes();
    whole.reset();
    EXPECT_LT(resident_bytes(), before - memory.size() * 9 / 10);
    expect_old_pages(part);
}

TEST_F(Pinning, AForkedChildKeepsItsOwnCopy) {
    const Memory memory = map_private(size);
    const auto region = pin(memory);
    munmap(memory.data(), size);
    EXPECT_EQ(Peer([&](const SideChannel&) { ibv_dereg_mr(region.get()); }).wait(), 0);
    expect_old_pages(region);
}

TEST_F(Pinning, AChildCanUseItsRegionsWhateverOtherThreadsDoAtTheFork) {
    if (!has_glibc_malloc) GTEST_SKIP() << "a sanitizer's child cannot start threads";
    const Memory memory = map_private(size), busy = map_private(size);
    const auto region = pin(memory), other = pin(busy);
    ASSERT_EQ(mprotect(memory.data(), size, PROT_READ), 0);
    const std::jthread changer([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) mprotect(busy.data(), size, read_write);
    });
    for (int round = 0; round < 5; ++round) {
        Peer child([&](const SideChannel&) {
            EXPECT_THAT(
                Pair(device).a.perform({IBV_WR_RDMA_READ, {local.all()}, remote_of(region)}),
                Succeeded());
        });
        EXPECT_EQ(child.wait(), 0);
    }
}

}  // namespace
}  // namespace softhca::tests
