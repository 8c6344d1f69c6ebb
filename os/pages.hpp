#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

#include "os/address_range.hpp"

// Mappings of our own, which no memory hook sees. They lie far from the program's, so that they do
// not take the addresses that it has just unmapped and may want to map again.
namespace softhca::os {

/// Whether the program has opened a userfaultfd. If so, each mremap of its pages would wait for the
/// thread that monitors it, which may in turn be waiting for us.
inline constinit std::atomic<bool> has_userfaultfd = false;

/// Zeroed pages, which cost memory only once they are written. Empty on failure.
AddressRange map_pages(std::size_t size);

/// A second view of pages that lie in one mapping, writable if that is allowed. It outlives the
/// first. Empty if the mapping is private, or the program has a userfaultfd.
AddressRange map_shared_pages_again(AddressRange pages);

/// Moves pages that lie in one mapping to `to`, in place of ours there. Their old addresses stay
/// mapped, but empty. Returns false, and changes nothing, if the kernel cannot do that.
bool take_pages(AddressRange pages, std::uintptr_t to);

void unmap_pages(AddressRange pages);
bool protect_pages(AddressRange pages, int protection);
/// Frees the memory of private pages, which stay mapped.
void discard_pages(AddressRange pages);

inline bool is_all_zero(std::span<const std::uint8_t> bytes) {
    return bytes.empty() ||
           (bytes[0] == 0 && std::equal(bytes.begin() + 1, bytes.end(), bytes.begin()));
}

}  // namespace softhca::os
