#pragma once

#include <sys/types.h>

#include <string>

#include "tests/support/process.hpp"

namespace softhca::tests {

/// A network namespace, which lasts as long as this object.
class Host {
public:
    /// Making namespaces and veth pairs takes root.
    static bool is_possible();

    Host();

    /// Returns the command that runs `command` in this namespace.
    Command command(const Command& command) const;
    /// Returns the script's output, and throws if it fails.
    std::string shell(const std::string& script) const;
    void move_in() const;
    pid_t pid() const { return holder_.pid(); }

private:
    Process holder_;
};

}  // namespace softhca::tests
