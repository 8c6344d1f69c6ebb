#include "tools/cli/test/thread_stack.hpp"

#include <fmt/format.h>

#include <sstream>

#include "os/stack_frame.hpp"
#include "os/text.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/run/environment.hpp"

namespace softhca::cli {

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

std::string ThreadStack::describe() const {
    std::string lines;
    int number = 0;
    for (std::size_t i = 0; i < modules.size(); ++i) {
        if (modules[i].ends_with(shim_name)) continue;  // it only passes calls on
        for (const os::StackFrame& frame : os::StackFrame::symbolize(modules[i], offsets[i]))
            lines += os::text("    #", number++, ' ', frame, '\n');
    }
    return lines;
}

}  // namespace softhca::cli
