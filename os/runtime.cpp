// What a binary needs in order to carry its own C++ runtime: see cmake/StaticRuntime.cmake.
#include <sys/random.h>
#include <unwind.h>

#include <cstdint>

#include "os/error.hpp"

namespace softhca::os {
namespace {

/// libgcc's unwinder learns the sizes of the registers when it first walks a stack, and aborts if
/// it must resume an exception before that. Ours resumes those that the DPDK plug-in's copy raised.
[[gnu::constructor]] void prepare_unwinder() {
    _Unwind_Backtrace([](_Unwind_Context*, void*) { return _URC_END_OF_STACK; }, nullptr);
}

}  // namespace
}  // namespace softhca::os

/// std::random_device refers to arc4random, which glibc has only from 2.36.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker chose the name
extern "C" std::uint32_t __wrap_arc4random() {
    std::uint32_t value = 0;
    softhca::os::check(getrandom(&value, sizeof value, 0), "cannot get a random number");
    return value;
}
