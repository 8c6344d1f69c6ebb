// The interposed calls that enter or list a folder.

#include <dirent.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "verbs-provider/shim/next.hpp"
#include "verbs-provider/shim/redirection.hpp"

namespace softhca::shim {
namespace {

// libibverbs lists devices as readdir gives them, and programs take the first. So a stream on one
// of our folders is read in order of name, which the file system under the tree does not promise.
struct SortedListing {
    std::atomic<DIR*> stream;
    std::array<char, sizeof(dirent::d_name)> previous;
};

std::array<SortedListing, 16> sorted_listings;

void sort_listing(DIR* stream) {
    for (SortedListing& listing : sorted_listings) {
        DIR* vacant = nullptr;
        if (listing.stream.compare_exchange_strong(vacant, stream)) return;
    }
}

SortedListing* sorted_listing_of(DIR* stream) {
    for (SortedListing& listing : sorted_listings) {
        if (listing.stream.load(std::memory_order_relaxed) == stream) return &listing;
    }
    return nullptr;
}

// The folders are small, so each entry is found by reading the whole again.
dirent* read_in_order(DIR* stream, SortedListing& listing) {
    const auto read_entry = SOFTHCA_NEXT(readdir);
    if (telldir(stream) == 0) listing.previous = {};
    decltype(listing.previous) least{};
    rewinddir(stream);
    while (const dirent* entry = read_entry(stream)) {
        if (strverscmp(entry->d_name, listing.previous.data()) > 0 &&
            (!least.front() || strverscmp(entry->d_name, least.data()) < 0)) {
            std::memcpy(least.data(), entry->d_name, std::strlen(entry->d_name) + 1);
        }
    }
    if (!least.front()) return nullptr;
    listing.previous = least;
    rewinddir(stream);
    dirent* entry = read_entry(stream);
    while (entry && std::strcmp(entry->d_name, least.data()) != 0) entry = read_entry(stream);
    return entry;
}

}  // namespace

extern "C" {

int chdir(const char* path) noexcept {
    return redirect(SOFTHCA_NEXT(chdir), path);
}

DIR* opendir(const char* path) {
    return with_target(AT_FDCWD, path, [](const Target& target) {
        DIR* stream = SOFTHCA_NEXT(opendir)(target.path);
        if (stream && target.redirected) sort_listing(stream);
        return stream;
    });
}

dirent* readdir(DIR* stream) {
    SortedListing* listing = sorted_listing_of(stream);
    return listing ? read_in_order(stream, *listing) : SOFTHCA_NEXT(readdir)(stream);
}

int closedir(DIR* stream) {
    if (SortedListing* listing = sorted_listing_of(stream)) listing->stream = nullptr;
    return SOFTHCA_NEXT(closedir)(stream);
}

int scandir(const char* path, dirent*** entries, int (*select)(const dirent*),
            int (*compare)(const dirent**, const dirent**)) {
    return redirect(SOFTHCA_NEXT(scandir), path, entries, select, compare);
}

// libc's glob bypasses the shim unless it is handed the functions to use.
int glob(const char* pattern, int flags, int (*on_error)(const char*, int),
         glob_t* found) noexcept {
    if (may_be_ours(pattern) && !(flags & GLOB_ALTDIRFUNC)) {
        flags |= GLOB_ALTDIRFUNC;
        found->gl_opendir = [](const char* path) -> void* { return opendir(path); };
        found->gl_readdir = [](void* stream) { return readdir(static_cast<DIR*>(stream)); };
        found->gl_closedir = [](void* stream) { closedir(static_cast<DIR*>(stream)); };
        found->gl_stat = stat;
        found->gl_lstat = lstat;
    }
    return SOFTHCA_NEXT(glob)(pattern, flags, on_error, found);
}

}  // extern "C"
}  // namespace softhca::shim
