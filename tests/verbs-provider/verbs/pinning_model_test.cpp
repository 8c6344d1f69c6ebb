// Threads change their mappings at random, under live regions and under traffic. Every byte is
// checked against a model in which a region holds on to its pages, as on hardware.
#include <fcntl.h>

#include <cstring>
#include <list>
#include <random>
#include <thread>

#include "tests/verbs-provider/verbs/mapped_memory.hpp"

namespace softhca::tests {
namespace pinning_model {

/// A physical page.
using Frame = std::shared_ptr<Data>;

Frame new_frame() {
    return std::make_shared<Data>(page_bytes);
}

constexpr std::size_t mapping_pages = 12;

struct Page {
    std::uint8_t* address = nullptr;  ///< null once it is unmapped
    Frame frame = new_frame();
    int protection = read_write;
    bool is_of_file = false;
};

/// What one mmap or malloc gave.
struct Mapping {
    std::array<Page, mapping_pages> pages;
    void* block = nullptr;
    os::Descriptor file;
    std::array<Frame, mapping_pages> file_frames;
};

struct Region {
    Handle<ibv_mr> mr;
    std::vector<Frame> frames;

    /// Calls `visit` with each piece of the model's bytes, and its offset among them.
    void for_each_piece(std::size_t start, std::size_t size, auto visit) const {
        start += reinterpret_cast<std::uintptr_t>(mr->addr) % page_bytes;
        for (std::size_t done = 0; done < size;) {
            const std::size_t offset = (start + done) % page_bytes;
            const std::size_t count = std::min(size - done, page_bytes - offset);
            visit(Memory(*frames[(start + done) / page_bytes]).subspan(offset, count), done);
            done += count;
        }
    }

    Data contents(std::size_t start, std::size_t size) const {
        Data bytes(size);
        for_each_piece(start, size,
                       [&](Memory piece, std::size_t at) { std::ranges::copy(piece, &bytes[at]); });
        return bytes;
    }

    void change(std::size_t start, std::span<const std::uint8_t> bytes) const {
        for_each_piece(start, bytes.size(), [&](Memory piece, std::size_t at) {
            std::copy_n(&bytes[at], piece.size(), piece.begin());
        });
    }
};

/// One thread's memory. Other threads get the addresses that it gives up, and run its traffic.
class Program {
public:
    Program(const Device& device, unsigned seed) : device_(device), random_(seed) {}

    void run(int steps) {
        for (int step = 0; step < steps && !::testing::Test::HasFailure(); ++step) {
            SCOPED_TRACE(step);
            if (mappings_.size() < 3) add_mapping();
            if (regions_.size() > 5) regions_.erase(regions_.begin() + below(regions_.size()));
            add_region();
            if (regions_.empty()) continue;
            under_traffic([&] { change_a_mapping(); });
            check_the_programs_view();
            if (below(4) == 0) check_the_adapters_view();
        }
        while (!mappings_.empty()) end(mappings_.begin());
        check_the_adapters_view();
    }

private:
    long below(std::size_t limit) { return static_cast<long>(random_() % limit); }

    void fill(Memory bytes) {
        std::array<std::uint8_t, 251> noise{};
        std::ranges::generate(noise, std::ref(random_));
        for (std::size_t at = 0; at < bytes.size(); at += noise.size())
            std::memcpy(&bytes[at], noise.data(), std::min(noise.size(), bytes.size() - at));
    }

    void write_by_processor(std::span<Page> pages) {
        for (const Page& page : pages) {
            if (page.protection != read_write) continue;
            fill(*page.frame);
            std::ranges::copy(*page.frame, page.address);
        }
    }

    void add_mapping() {
        Mapping& mapping = mappings_.emplace_back();
        const std::size_t size = mapping_pages * page_bytes;
        std::uint8_t* start = nullptr;
        switch (below(5)) {
        case 0:  // so large that it has a mapping of its own
            start = static_cast<std::uint8_t*>(mapping.block =
                                                   std::aligned_alloc(page_bytes, 40 << 20));
            break;
        case 1:
        case 2: start = map_file(mapping.file = memory_file(size), size).data(); break;
        default: start = map_private(size).data();
        }
        for (std::size_t i = 0; i < mapping_pages; ++i) {
            mapping.pages[i].address = start + i * page_bytes;
            mapping.pages[i].is_of_file = static_cast<bool>(mapping.file);
            mapping.file_frames[i] = mapping.pages[i].frame;
        }
        write_by_processor(mapping.pages);
    }

    std::list<Mapping>::iterator some_mapping() {
        return std::next(mappings_.begin(), below(mappings_.size()));
    }

    /// Some pages that lie side by side, and have at least this protection. There may be none.
    std::span<Page> some_pages(Mapping& mapping, int needed = PROT_NONE) {
        const auto rest = std::span(mapping.pages).subspan(below(mapping_pages));
        const std::size_t most = 1 + below(rest.size());
        std::size_t count = 0;
        while (count < most && rest[0].address != nullptr &&
               rest[count].address == rest[0].address + count * page_bytes &&
               (rest[count].protection & needed) == needed) {
            ++count;
        }
        return rest.first(count);
    }

    void add_region() {
        const std::span<Page> pages = some_pages(*some_mapping(), read_write);
        if (pages.empty()) return;
        const std::size_t head = 8 * below(page_bytes / 16), tail = below(page_bytes / 4);
        const Memory bytes(pages[0].address + head, pages.size() * page_bytes - head - tail);
        Region& region = regions_.emplace_back(Region{register_memory(device_, bytes)});
        for (const Page& page : pages) region.frames.push_back(page.frame);
    }

    /// The outcome does not depend on when the requests run, since the region's pages stay its own.
    void under_traffic(const std::function<void()>& change) {
        const Region& region = regions_[below(regions_.size())];
        const std::size_t length = region.mr->length;
        const std::size_t start = below(length), size = 1 + below(length - start);
        const std::size_t word = 8 * below(length / 8);
        fill(out_.bytes);
        pair_.a.post({IBV_WR_RDMA_WRITE, {out_.part(0, size)}, remote_of(region.mr, start)});
        pair_.a.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                      .local = {fetched_.all()},
                      .remote = remote_of(region.mr, word),
                      .compare_add = 1});
        pair_.a.post({IBV_WR_RDMA_READ, {in_.part(0, length)}, remote_of(region.mr)});
        if (below(2) == 0) std::this_thread::yield();
        change();
        for (int i = 0; i < 3; ++i) ASSERT_THAT(pair_.a.next(), Succeeded());

        region.change(start, Memory(out_.bytes).first(size));
        ASSERT_EQ(fetched_.bytes, region.contents(word, 8));
        ++fetched_.word();
        region.change(word, fetched_.bytes);
        ASSERT_TRUE(copy_of(Memory(in_.bytes).first(length)) == region.contents(0, length));
        if (!mappings_.empty()) write_by_processor(some_pages(*some_mapping()));
    }

    void change_a_mapping() {
        const auto mapping = some_mapping();
        if (mapping->block != nullptr || below(12) == 0) return end(mapping);
        const std::span<Page> pages = some_pages(*mapping);
        if (pages.empty()) return;
        std::uint8_t* const start = pages[0].address;
        const std::size_t size = pages.size() * page_bytes;
        switch (below(7)) {
        case 0:
            must_succeed(munmap(start, size), "munmap");
            for (Page& page : pages) page.address = nullptr;
            break;
        case 1:
            map_private(size, start, MAP_FIXED);
            for (Page& page : pages) page = {page.address};
            break;
        case 2:
            must_succeed(madvise(start, size, MADV_DONTNEED), "madvise");
            for (Page& page : pages) page.frame = page.is_of_file ? page.frame : new_frame();
            break;
        case 3: return move(pages);
        case 4: return truncate(*mapping);
        default:
            const int protection =
                std::array{PROT_NONE, PROT_READ, read_write, read_write}[below(4)];
            must_succeed(mprotect(start, size, protection), "mprotect");
            for (Page& page : pages) page.protection = protection;
        }
    }

    void move(std::span<Page> pages) {
        // One by one, since they may belong to several of the kernel's mappings.
        std::uint8_t* target = map_private(pages.size() * page_bytes).data();
        for (Page& page : pages) {
            void* moved =
                mremap(page.address, page_bytes, page_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target);
            page.address = mapped_memory(moved, page_bytes).data();
            target += page_bytes;
        }
    }

    void truncate(Mapping& mapping) {
        if (!mapping.file) return;
        const std::size_t kept = below(mapping_pages);
        for (const std::size_t pages : {kept, mapping_pages})
            must_succeed(ftruncate(mapping.file.get(), static_cast<off_t>(pages * page_bytes)),
                         "ftruncate");
        for (std::size_t i = kept; i < mapping_pages; ++i) {
            mapping.file_frames[i] = new_frame();
            if (mapping.pages[i].is_of_file) mapping.pages[i].frame = mapping.file_frames[i];
        }
    }

    void end(std::list<Mapping>::iterator mapping) {
        for (const Page& page : mapping->pages) {
            if (mapping->block == nullptr && page.address != nullptr)
                munmap(page.address, page_bytes);
        }
        std::free(mapping->block);
        mappings_.erase(mapping);
    }

    void check_the_programs_view() {
        Data in_file(page_bytes);
        for (const Mapping& mapping : mappings_) {
            for (std::size_t i = 0; i < mapping_pages; ++i) {
                const Page& page = mapping.pages[i];
                if (page.address != nullptr && page.protection != PROT_NONE) {
                    ASSERT_EQ(std::memcmp(page.address, page.frame->data(), page_bytes), 0)
                        << "page " << i;
                }
                if (!mapping.file) continue;
                must_succeed(pread(mapping.file.get(), in_file.data(), page_bytes,
                                   static_cast<off_t>(i * page_bytes)),
                             "pread");
                ASSERT_TRUE(in_file == *mapping.file_frames[i]) << "page " << i << " of the file";
            }
        }
    }

    /// By sends, so that both local ways of access are used as well.
    void check_the_adapters_view() {
        for (const Region& region : regions_) {
            const auto length = static_cast<std::uint32_t>(region.mr->length);
            pair_.b.receive({in_.all()});
            ASSERT_THAT(pair_.a.perform(
                            {.local = {{remote_of(region.mr).address, length, region.mr->lkey}}}),
                        Succeeded());
            ASSERT_THAT(pair_.b.next(), Succeeded());
            ASSERT_TRUE(copy_of(Memory(in_.bytes).first(length)) == region.contents(0, length));
        }
    }

    const Device& device_;
    std::mt19937 random_;
    Pair pair_{device_};
    Buffer out_{device_, mapping_pages* page_bytes};
    Buffer in_{device_, mapping_pages* page_bytes};
    Buffer fetched_{device_, 8};
    std::list<Mapping> mappings_;
    std::vector<Region> regions_;
};

}  // namespace pinning_model

namespace {

using PinningModel = VerbsTest;

// --gtest_random_seed=N picks other seeds, and with --gtest_shuffle --gtest_repeat=M many more.
TEST_F(PinningModel, HoldsForRandomChangesFromSeveralThreadsUnderTraffic) {
    const Messages stale_uses;
    const int seed =
        GTEST_FLAG_GET(random_seed) != 0 ? ::testing::UnitTest::GetInstance()->random_seed() : 0;
    std::vector<std::jthread> threads;
    for (unsigned own_seed = 4 * seed; threads.size() < 4; ++own_seed) {
        threads.emplace_back([this, own_seed] {
            SCOPED_TRACE("seed " + std::to_string(own_seed));
            EXPECT_NO_THROW(pinning_model::Program(device, own_seed).run(300));
        });
    }
}

}  // namespace
}  // namespace softhca::tests
