#pragma once

#include <string>
#include <vector>

#include "fabric/config/logged_stack.hpp"

namespace softhca::cli {

/// A stack that a process of the test has logged.
struct ThreadStack : fabric::LoggedStack {
    std::vector<std::string> modules;  ///< one for each of the `offsets` in use

    static ThreadStack decode(const std::string& entry);

    /// Returns "NAME (process PID)".
    std::string title() const;
    /// Leaves out the calls within the provider, so that the first frame is the call into it.
    ThreadStack outside_provider() const;
    /// Gives a line `    #N frame` for each call. It reads the modules' debug information.
    std::string describe() const;
};

}  // namespace softhca::cli
