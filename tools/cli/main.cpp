#include <cstdio>

#include "os/error.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/command_line.hpp"

int main(int count, char** arguments) try {
    const int status = softhca::cli::run_command_line({arguments + 1, arguments + count});
    softhca::os::check(std::fflush(stdout), "cannot write to standard output");
    return status;
} catch (const std::exception& error) {
    std::fprintf(stderr, "softhca: %s\n", error.what());
    return softhca::cli::status_refused;
}
