#include "tools/cli/run/launch.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "device/port/ownership.hpp"
#include "fabric/config/program_check.hpp"
#include "fabric/ipc/daemon_connection.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/run/environment.hpp"

namespace softhca::cli {

std::string summary(const device::View::Device& device, const device::Settings& settings) {
    return fmt::format(
        "{} is up: address {}, MTU {}{}, fabric {}", device.name, os::text(device.adapter.gids[1]),
        device.adapter.has_port() ? "at most " : "", device.adapter.mtu, settings.folder.native());
}

void start_ports(const device::View& view, const device::Settings& settings) {
    for (const auto& [name, adapter] : view.devices) {
        if (!adapter.has_port() || adapter.is_exclusive != 0) continue;
        const device::FabricFolder folder(settings);
        device::await_owner(folder, adapter,
                            std::bind_front(device::start_keeper, std::cref(folder), adapter));
    }
}

int become(std::vector<std::string> program) {
    std::vector<char*> arguments(program.size() + 1);
    for (std::size_t i = 0; i < program.size(); ++i) arguments[i] = program[i].data();
    // Under another `softhca run`, the shim checks in execvp.
    if (dlopen(shim_name, RTLD_LAZY | RTLD_NOLOAD) == nullptr)
        device::check_program_named(arguments[0]);
    execvp(program[0].c_str(), arguments.data());
    const int error = errno;
    fmt::print(stderr, "softhca: cannot run '{}': {}\n", program[0], std::strerror(error));
    return error == ENOENT ? status_not_found : status_not_executable;
}

}  // namespace softhca::cli
