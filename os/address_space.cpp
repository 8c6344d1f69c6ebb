#include "os/address_space.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "os/direct_syscall.hpp"
#include "os/pages.hpp"
#include "os/proc_folder.hpp"
#include "os/race_detector.hpp"

namespace softhca::os {
namespace {

/// Tests a page with a futex call, which reads its first word or adds 0 to it, and so changes
/// nothing.
bool can_touch(std::uintptr_t page, bool for_writing) {
    std::uint32_t own = 0;
    const long result =
        for_writing ? direct_syscall(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                                     FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff))
                    : direct_syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &own, 0);
    return result >= 0 || errno != EFAULT;
}

bool can_touch_all(AddressRange pages, bool for_writing) {
    if (fault_in(pages, for_writing)) return true;
    if (errno != EINVAL) return false;
    // EINVAL means either a forbidden access, or a kernel before 5.14, which lacks MADV_POPULATE_*.
    for (std::uintptr_t page = pages.start; page < pages.end; page += page_size()) {
        if (!can_touch(page, for_writing)) return false;
    }
    return true;
}

/// Asks mremap to grow the pages in place, into a page that is taken. It refuses in any case, but
/// with EFAULT if they span mappings. Returns false if the page after them is free.
bool is_one_mapping(AddressRange pages) {
    if (!is_mapped(pages.end)) return false;
    if (direct_syscall(SYS_mremap, pages.start, pages.size(), pages.size() + page_size(), 0) == -1)
        return errno == ENOMEM || errno == EAGAIN;
    unmap_pages({pages.end, pages.end + page_size()});  // another thread had just unmapped it
    return true;
}

/// `call` is process_vm_readv or process_vm_writev.
bool copy_by_kernel(long call, AddressRange safe, std::uintptr_t unchecked) {
    const AddressRange other = safe.moved_to(unchecked);
    const iovec local{safe.data(), safe.size()};
    const iovec remote{other.data(), other.size()};
    const long count = direct_syscall(call, gettid(), &local, 1, &remote, 1, 0);
    if (count >= 0 || errno == EFAULT) return count == static_cast<long>(safe.size());

    // Emulators and sandboxes refuse these calls.
    const bool writes = call == SYS_process_vm_writev;
    if (!is_accessible(other, writes)) return false;
    race_detector::hide([&] {
        std::memcpy((writes ? other : safe).data(), (writes ? safe : other).data(), safe.size());
    });
    return true;
}

/// `call` is pread or pwrite. As for a debugger, /proc ignores the protection of private pages.
bool copy_by_memory_file(long call, AddressRange safe, std::uintptr_t unchecked) {
    const int file = open_in_proc("thread-self/mem", O_RDWR);
    if (file < 0) return false;
    const long count = direct_syscall(call, file, safe.start, safe.size(), unchecked);
    direct_syscall(SYS_close, file);
    return count == static_cast<long>(safe.size());
}

bool copy_past_protection(bool writes, AddressRange safe, std::uintptr_t other, int protection) {
    const long call = writes ? SYS_process_vm_writev : SYS_process_vm_readv;
    const AddressRange pages = safe.moved_to(other).pages();
    if (copy_by_kernel(call, safe, other)) return true;
    if (const AddressRange view = map_shared_pages_again(pages); !view.empty()) {
        const bool is_done = copy_by_kernel(call, safe, view.start + (other - pages.start));
        unmap_pages(view);
        return is_done;
    }
    if (copy_by_memory_file(writes ? SYS_pwrite64 : SYS_pread64, safe, other)) return true;

    // This is the last resort, because for a moment the program too can ignore the protection.
    protect_pages(pages, protection | PROT_READ | (writes ? PROT_WRITE : 0));
    const bool is_done = copy_by_kernel(call, safe, other);
    protect_pages(pages, protection);
    return is_done;
}

/// Copies page by page, since each page may belong to another mapping.
bool copy_protected(bool writes, AddressRange safe, std::uintptr_t other, int protection) {
    while (!safe.empty()) {
        const std::size_t size = std::min(safe.size(), page_start(other) + page_size() - other);
        if (!copy_past_protection(writes, {safe.start, safe.start + size}, other, protection))
            return false;
        safe.start += size;
        other += size;
    }
    return true;
}

}  // namespace

bool is_accessible(AddressRange range, bool for_writing) {
    if (range.empty()) return range.start == range.end;
    AddressRange rest = range.pages();
    if (rest.empty()) return false;

    // In a large range we test only the last page of each mapping, so that the range costs no
    // memory until it is used. That page also shows whether a mapped file is too short.
    constexpr std::size_t few_pages = 256 * 1024;
    while (rest.size() > few_pages) {
        rest.start = first_mapping_in(rest).end;
        if (!can_touch_all({rest.start - page_size(), rest.start}, for_writing)) return false;
    }
    return can_touch_all(rest, for_writing);
}

bool fault_in(AddressRange range, bool for_writing) {
    const int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return direct_syscall(SYS_madvise, range.pages().start, range.pages().size(), advice) == 0;
}

bool is_mapped(std::uintptr_t address) {
    unsigned char residence = 0;
    return direct_syscall(SYS_mincore, page_start(address), 1, &residence) == 0;
}

bool was_discarded(std::uintptr_t page) {
    unsigned char residence = 0;
    if (direct_syscall(SYS_mincore, page, 1, &residence) != 0) return errno == ENOMEM;
    if ((residence & 1) != 0) return false;

    // A page that was only swapped out still has its contents.
    std::array<std::uint8_t, 1024> bytes{};
    for (std::size_t offset = 0; offset < page_size(); offset += bytes.size()) {
        if (try_copy_from(bytes, page + offset) && !is_all_zero(bytes)) return false;
    }
    return true;
}

AddressRange first_mapping_in(AddressRange pages) {
    const auto first = [&](std::size_t count) {
        return AddressRange{pages.start, pages.start + count * page_size()};
    };
    // The last page is left out, because the test needs a mapped page after those that it tests.
    std::size_t too_many = pages.size() / page_size() - 1;
    if (too_many <= 1) return first(1);
    if (is_one_mapping(first(too_many))) return first(too_many);
    if (!is_one_mapping(first(2))) return first(1);
    std::size_t enough = 2;
    while (too_many - enough > 1) {
        const std::size_t middle = enough + (too_many - enough) / 2;
        (is_one_mapping(first(middle)) ? enough : too_many) = middle;
    }
    return first(enough);
}

bool try_copy_from(std::span<std::uint8_t> to, std::uintptr_t from) {
    return copy_by_kernel(SYS_process_vm_readv, AddressRange::of(to.data(), to.size()), from);
}

bool try_copy_to(std::uintptr_t to, std::span<const std::uint8_t> from) {
    return copy_by_kernel(SYS_process_vm_writev, AddressRange::of(from.data(), from.size()), to);
}

bool copy_from_protected(std::span<std::uint8_t> to, std::uintptr_t from, int protection) {
    return copy_protected(false, AddressRange::of(to.data(), to.size()), from, protection);
}

bool copy_to_protected(std::uintptr_t to, std::span<const std::uint8_t> from, int protection) {
    return copy_protected(true, AddressRange::of(from.data(), from.size()), to, protection);
}

}  // namespace softhca::os
