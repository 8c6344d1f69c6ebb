#include "fabric/faults/call_site.hpp"

#include <execinfo.h>

#include <array>
#include <map>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "os/spin_lock.hpp"
#include "os/stack_frame.hpp"
#include "os/stack_trace.hpp"

namespace softhca::fabric {
namespace {

/// Enough to tell apart the users of a program's own wrappers. More would make each level of a
/// recursion, or each path through an interpreter, a site of its own.
constexpr std::size_t frames_of_a_site = 8;

std::string file_name_of(const os::StackFrame& frame) {
    return frame.module.substr(frame.module.rfind('/') + 1);
}

/// The shim is left out, since some calls reach the provider through it.
std::vector<void*> program_frames() {
    const os::StackTrace stack;
    std::vector<void*> frames;
    for (void* address : stack.callers()) {
        if (!file_name_of(os::StackFrame::locate(address)).starts_with("libsofthca"))
            frames.push_back(address);
    }
    return frames;
}

CallSite identify_site() {
    CallSite site;
    std::uint64_t hash = 0;
    for (std::size_t depth = 0; const void* address : program_frames()) {
        const os::StackFrame frame = os::StackFrame::locate(address);
        // Code that belongs to no module, as a JIT compiler's does, moves from run to run.
        if (depth++ == frames_of_a_site || frame.module == "?") break;
        const std::string file = file_name_of(frame);
        const std::uint64_t place = mix(frame.offset, file);
        hash = mix(hash, place);
        if (site.caller != 0 || file.starts_with("libibverbs.")) continue;
        if (file.starts_with("librdmacm.")) {
            site.is_inside_rdmacm = true;
        } else {
            site.caller = static_cast<std::uint32_t>(place);
        }
    }
    site.id = static_cast<std::uint32_t>(hash);
    return site;
}

}  // namespace

// Finding the module of each frame is slow, so it is done once for each stack.
CallSite CallSite::current() {
    static constinit os::SpinLock lock;
    static auto& known = *new std::map<std::uint64_t, CallSite>;  // exit handlers use verbs

    std::array<void*, 64> addresses{};
    const int depth = backtrace(addresses.data(), static_cast<int>(addresses.size()));
    std::uint64_t stack = 0;
    for (const void* address : std::span(addresses).first(static_cast<std::size_t>(depth)))
        stack = mix(stack, reinterpret_cast<std::uintptr_t>(address));
    {
        const os::LockGuard guard(lock);
        if (const auto found = known.find(stack); found != known.end()) return found->second;
    }
    const CallSite site = identify_site();
    const os::LockGuard guard(lock);
    return known[stack] = site;
}

std::string CallSite::describe_current() {
    return os::describe_stack(program_frames());
}

}  // namespace softhca::fabric
