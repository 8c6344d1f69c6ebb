// Replacements for rdma, ibdev2netdev and show_gids. The originals ask the kernel, which does not
// know softhca's devices.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "os/error.hpp"
#include "tools/compat/tools.hpp"

namespace softhca::compat {
namespace {

constexpr int status_no_such_tool = 127;  // the shell's status for a missing command

bool is_under_softhca() {
    return dlopen("libsofthca-shim.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

/// Whether `program` is this tool, from any installation. Running it would loop for ever.
bool is_softhca_tool(const std::filesystem::path& program) {
    return equivalent(program, "/proc/self/exe") ||
           canonical(program).parent_path().native().ends_with("/lib/softhca/bin");
}

/// Runs the machine's own tool of that name. Returns only if PATH has none.
void exec_system_tool(const char* tool, Arguments arguments) {
    const char* path = std::getenv("PATH");
    std::istringstream folders(path != nullptr ? path : "/bin:/usr/bin");
    for (std::string folder; std::getline(folders, folder, ':');) {
        const auto program = std::filesystem::path(folder) / tool;
        if (access(program.c_str(), X_OK) == 0 && !is_softhca_tool(program)) {
            execv(program.c_str(), arguments.data());
        }
    }
}

int act_as(std::string_view tool, Arguments arguments) {
    // Without the shim, programs see the kernel's devices, so the answer must be about those.
    if (!is_under_softhca()) {
        exec_system_tool(program_invocation_short_name, arguments);
        std::fprintf(stderr, "%s: not installed, and softhca's stand-in needs 'softhca run'\n",
                     program_invocation_short_name);
        return status_no_such_tool;
    }
    if (tool == "rdma") {
        rdma(arguments);
    } else if (tool == "ibdev2netdev") {
        ibdev2netdev(arguments);
    } else if (tool == "show_gids") {
        show_gids(arguments);
    } else {
        throw os::Error(EINVAL, "this program's name must be rdma, ibdev2netdev or show_gids");
    }
    os::check(std::fflush(stdout), "cannot write to standard output");
    return EXIT_SUCCESS;
}

}  // namespace
}  // namespace softhca::compat

int main(int count, char** arguments) try {
    return softhca::compat::act_as(program_invocation_short_name, {arguments, arguments + count});
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s (softhca): %s\n", program_invocation_short_name, error.what());
    return EXIT_FAILURE;
}
