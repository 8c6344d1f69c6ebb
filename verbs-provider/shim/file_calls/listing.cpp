// The interposed calls that enter or list a folder.

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "verbs-provider/shim/support/handle_states.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"

namespace softhca::shim {
namespace {

/// A stream on one of our folders, or on one of the machine's that leads to some.
struct Listing {
    std::span<const std::string_view> entrances;  ///< empty for one of ours
    std::size_t entrances_given = 0;
    dirent last{};
};

constinit HandleStates<DIR, Listing, 16> listings;

// libibverbs lists devices as readdir gives them, and programs take the first. So a stream on one
// of our folders is read in order of name, which the file system under the tree does not promise.
// The folders are small, so each entry is found by reading the whole again.
dirent* read_in_order(DIR* stream, Listing& listing) {
    const auto read_entry = SOFTHCA_NEXT(readdir);
    std::array<char, sizeof(dirent::d_name)> least{};
    rewinddir(stream);
    while (const dirent* entry = read_entry(stream)) {
        if (strverscmp(entry->d_name, listing.last.d_name) > 0 &&
            (!least.front() || strverscmp(entry->d_name, least.data()) < 0)) {
            std::memcpy(least.data(), entry->d_name, std::strlen(entry->d_name) + 1);
        }
    }
    if (!least.front()) return nullptr;
    std::ranges::copy(least, listing.last.d_name);
    rewinddir(stream);
    dirent* entry = read_entry(stream);
    while (entry && std::strcmp(entry->d_name, least.data()) != 0) entry = read_entry(stream);
    return entry;
}

/// The machine's own entries, and then ours in place of any that it has of the same name.
dirent* read_with_entrances(DIR* stream, Listing& listing) {
    while (dirent* entry = SOFTHCA_NEXT(readdir)(stream)) {
        listing.entrances_given = 0;  // as after seekdir
        if (std::ranges::count(listing.entrances, entry->d_name) == 0) return entry;
    }
    if (listing.entrances_given == listing.entrances.size()) return nullptr;
    const std::string_view name = listing.entrances[listing.entrances_given++];
    listing.last = {.d_ino = 1, .d_reclen = sizeof(dirent), .d_type = DT_DIR};
    std::ranges::copy(name, listing.last.d_name);
    return &listing.last;
}

dirent* read_listing(DIR* stream, Listing& listing) {
    if (telldir(stream) == 0) listing = {listing.entrances};
    return listing.entrances.empty() ? read_in_order(stream, listing)
                                     : read_with_entrances(stream, listing);
}

DIR* with_entrances(DIR* stream, int folder, const char* path) {
    if (!stream) return nullptr;
    const auto entrances = entrances_in(folder, path);
    if (!entrances.empty()) listings.add(stream, {entrances});
    return stream;
}

void disguise_entry(int folder, dirent& entry) {
    if (entry.d_type == DT_REG && is_node_in_tree(folder, entry.d_name)) entry.d_type = DT_CHR;
}

}  // namespace

extern "C" {

int chdir(const char* path) noexcept {
    return redirect(SOFTHCA_NEXT(chdir), path);
}

DIR* opendir(const char* path) {
    return with_target(AT_FDCWD, path, [](const Target& target) {
        DIR* stream = SOFTHCA_NEXT(opendir)(target.path);
        if (!target.redirected) return with_entrances(stream, AT_FDCWD, target.path);
        if (stream) listings.add(stream, {});
        return stream;
    });
}

DIR* fdopendir(int folder) {
    return with_entrances(SOFTHCA_NEXT(fdopendir)(folder), folder, ".");
}

dirent* readdir(DIR* stream) {
    Listing* listing = listings.find(stream);
    dirent* entry = listing ? read_listing(stream, *listing) : SOFTHCA_NEXT(readdir)(stream);
    if (entry) disguise_entry(dirfd(stream), *entry);
    return entry;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
int readdir_r(DIR* stream, dirent* entry, dirent** result) {
    if (!listings.find(stream)) return SOFTHCA_NEXT(readdir_r)(stream, entry, result);
    const dirent* found = readdir(stream);
    if (found) std::memcpy(entry, found, offsetof(dirent, d_name) + std::strlen(found->d_name) + 1);
    *result = found ? entry : nullptr;
    return 0;
}
#pragma GCC diagnostic pop

ssize_t getdents64(int folder, void* entries, size_t room) noexcept {
    const ssize_t size = SOFTHCA_NEXT(getdents64)(folder, entries, room);
    for (ssize_t place = 0; place < size;) {
        auto* entry = reinterpret_cast<dirent*>(static_cast<char*>(entries) + place);
        disguise_entry(folder, *entry);
        place += entry->d_reclen;
    }
    return size;
}

int closedir(DIR* stream) {
    listings.remove(stream);
    return SOFTHCA_NEXT(closedir)(stream);
}

}  // extern "C"
}  // namespace softhca::shim
