#include "os/memory_checkers.hpp"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_CHECK_MEM_IS_ADDRESSABLE(start, size) 0
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size) 0
#endif

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer chose the names
extern "C" [[gnu::weak]] void* __asan_region_is_poisoned(void* start, std::size_t size);
extern "C" [[gnu::weak]] void __asan_loadN(void* start, long size);
extern "C" [[gnu::weak]] void __asan_storeN(void* start, long size);
// NOLINTEND(bugprone-reserved-identifier)

namespace softhca::os::memory_checkers {
namespace {

/// AddressSanitizer explains an access by its first byte, so it is shown only the part from the
/// first wrong byte on.
void check_addressable(AddressRange range, void (*sanitizer_check)(void* start, long size)) {
    static_cast<void>(VALGRIND_CHECK_MEM_IS_ADDRESSABLE(range.start, range.size()));
    if (__asan_region_is_poisoned == nullptr || sanitizer_check == nullptr) return;
    if (void* wrong = __asan_region_is_poisoned(range.data(), range.size()))
        sanitizer_check(wrong,
                        static_cast<long>(range.end - reinterpret_cast<std::uintptr_t>(wrong)));
}

}  // namespace

void note_read(AddressRange range) {
    check_addressable(range, __asan_loadN);
}

void note_write(AddressRange range) {
    check_addressable(range, __asan_storeN);
    static_cast<void>(VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(range.start, range.size()));
}

}  // namespace softhca::os::memory_checkers
