#include "os/stack_trace.hpp"

#include <gmock/gmock.h>

#include "os/text.hpp"

namespace softhca::os {
namespace {

using testing::ContainsRegex;

[[gnu::noinline]] void* return_address() {
    return __builtin_return_address(0);
}

[[gnu::always_inline]] inline std::pair<void*, int> inlined_call() {
    return {return_address(), __LINE__};
}

TEST(StackTrace, NamesFunctionFileAndLineOfAnInlinedCallAndOfItsCaller) {
#ifndef SOFTHCA_BACKTRACE_HEADER
    GTEST_SKIP() << "built without libbacktrace";
#endif
    const int callers_line = __LINE__ + 1;
    const auto [address, line] = inlined_call();
    EXPECT_THAT(
        describe_stack({&address, 1}),
        ContainsRegex(text("^    #0 .*inlined_call.* .*stack_trace_test.cpp:", line,
                           "\n    #1 .*TestBody.* .*stack_trace_test.cpp:", callers_line, "\n$")));
}

TEST(StackTrace, ShowsAnAddressOutsideEveryModuleAsItIs) {
    void* const address = reinterpret_cast<void*>(0x1235);
    EXPECT_EQ(describe_stack({&address, 1}), "    #0 (?+0x1234)\n");
}

}  // namespace
}  // namespace softhca::os
