#include "tools/cli/test/thread_stack.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "os/stack_frame.hpp"
#include "os/text.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/run/environment.hpp"

namespace softhca::cli {
namespace {

/// All of a sanitizer's reports end in the same calls, which say nothing about the error.
bool is_in_sanitizer(const os::StackFrame& frame) {
    return std::ranges::any_of(
        std::array{"__sanitizer", "__asan", "__ubsan", "__tsan"},
        [&](const char* prefix) { return frame.function.starts_with(prefix); });
}

}  // namespace

ThreadStack ThreadStack::decode(const std::string& entry) {
    ThreadStack stack;
    std::istringstream bytes(entry);
    bytes.read(reinterpret_cast<char*>(static_cast<LoggedStack*>(&stack)), sizeof(LoggedStack));
    stack.program.back() = '\0';
    for (std::string module;
         stack.modules.size() < stack.offsets.size() && std::getline(bytes, module, '\0');)
        stack.modules.push_back(module);
    return stack;
}

std::string ThreadStack::title() const {
    return fmt::format("{} (process {})", printable(program.data()), process);
}

ThreadStack ThreadStack::outside_provider() const {
    const auto outermost = std::find_if(modules.rbegin(), modules.rend(), [](const auto& module) {
        return module.ends_with("/libsofthca-verbs.so");
    });
    const std::ptrdiff_t count = outermost.base() - modules.begin();
    ThreadStack outside = *this;
    outside.modules.erase(outside.modules.begin(), outside.modules.begin() + count);
    std::shift_left(outside.offsets.begin(), outside.offsets.end(), count);
    return outside;
}

std::string ThreadStack::describe() const {
    std::string lines;
    int number = 0;
    for (std::size_t i = 0; i < modules.size(); ++i) {
        if (modules[i].ends_with(shim_name)) continue;  // it only passes calls on
        for (const os::StackFrame& frame : os::StackFrame::symbolize(modules[i], offsets[i])) {
            if (number == 0 && is_in_sanitizer(frame)) continue;
            lines += os::text("    #", number++, ' ', frame, '\n');
        }
    }
    return lines;
}

}  // namespace softhca::cli
