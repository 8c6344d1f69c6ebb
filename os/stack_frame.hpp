#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace softhca::os {

/// A call in this process's code, with as much as its module's symbols and debug information tell.
struct StackFrame {
    std::string module;  ///< the path of the program or library
    std::uintptr_t offset = 0;
    std::string function;  ///< empty if unknown
    std::string file;      ///< empty if unknown
    int line = 0;

    /// Gives the module and the offset alone, and reads no debug information.
    static StackFrame locate(const void* return_address);
    /// Gives the call, and then one frame for each function that it was inlined into. The first use
    /// reads the debug information of all modules.
    static std::vector<StackFrame> symbolize(const void* return_address);
    /// The same for an instruction of another process, given its offset in its module. Only one
    /// thread may call this.
    static std::vector<StackFrame> symbolize(const std::string& module, std::uintptr_t offset);

    /// Prints `function file:line`, or `function (module+offset)` without debug information. A
    /// relative file is followed by its module, without which it would say little.
    friend std::ostream& operator<<(std::ostream& out, const StackFrame& frame);
};

}  // namespace softhca::os
