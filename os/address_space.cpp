#include "os/address_space.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <limits>
#include <locale>
#include <string>

#include "os/error.hpp"

namespace softhca::os {
namespace {

bool is_listed_in_maps(std::uintptr_t next, std::uintptr_t end, bool for_writing) {
    std::ifstream maps("/proc/self/maps");
    if (!maps) check(-1, "cannot read /proc/self/maps");
    maps.imbue(std::locale::classic());
    std::uintptr_t from = 0;
    std::uintptr_t to = 0;
    char dash = 0;
    std::string rights;
    while (next < end && maps >> std::hex >> from >> dash >> to >> rights) {
        maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
        if (to <= next) continue;
        if (from > next || rights[0] != 'r' || (for_writing && rights[1] != 'w')) return false;
        next = to;
    }
    return next >= end;
}

}  // namespace

bool is_accessible(std::uintptr_t address, std::size_t length, bool for_writing) {
    const std::uintptr_t end = address + length;
    if (end < address) return false;
    if (length == 0) return true;

    // Faulting a few pages in is far quicker than reading the list of mappings, and also finds
    // pages past the end of a mapped file. Of a large range only the last part is tried, so that
    // it costs no memory until it is used.
    constexpr std::size_t few_pages = 256 * 1024;
    const std::uintptr_t tried = length <= few_pages ? address : end - 1;
    const bool populated = fault_in(tried, end - tried, for_writing);
    if (populated ? tried == address : errno == EFAULT) return populated;
    return is_listed_in_maps(address, end, for_writing);
}

bool fault_in(std::uintptr_t address, std::size_t length, bool for_writing) {
    const std::uintptr_t page = address - address % getpagesize();
    const int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return madvise(reinterpret_cast<void*>(page), address + length - page, advice) == 0;
}

bool copy_from_unchecked(std::span<std::uint8_t> to, std::uintptr_t from) {
    const iovec safe{to.data(), to.size()};
    const iovec unchecked{reinterpret_cast<void*>(from), to.size()};
    return process_vm_readv(gettid(), &safe, 1, &unchecked, 1, 0) == std::ssize(to);
}

bool copy_to_unchecked(std::uintptr_t to, std::span<const std::uint8_t> from) {
    const iovec safe{const_cast<std::uint8_t*>(from.data()), from.size()};
    const iovec unchecked{reinterpret_cast<void*>(to), from.size()};
    return process_vm_writev(gettid(), &safe, 1, &unchecked, 1, 0) == std::ssize(from);
}

}  // namespace softhca::os
