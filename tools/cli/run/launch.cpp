#include "tools/cli/run/launch.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "device/port/ownership.hpp"
#include "fabric/config/program_check.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/run/environment.hpp"
#include "tools/common/process.hpp"

namespace softhca::cli {

std::string describe_device(const fabric::DeviceView::Device& device,
                            const fabric::Settings& settings) {
    return fmt::format(
        "{} is up: address {}, MTU {}{}, fabric {}", device.name, os::text(device.adapter.gids[1]),
        device.adapter.has_port() ? "at most " : "", device.adapter.mtu, settings.folder.native());
}

void start_ports(const fabric::DeviceView& view, const fabric::Settings& settings) {
    for (const auto& [name, adapter] : view.devices) {
        if (!adapter.has_port() || adapter.is_exclusive != 0) continue;
        const fabric::FabricFolder folder(settings);
        device::await_owner(folder, adapter,
                            std::bind_front(device::start_keeper, std::cref(folder), adapter));
    }
}

int exec_program(std::vector<std::string> program) {
    const std::vector<char*> arguments = common::argv_of(program);
    // Under another `softhca run`, the shim checks in execvp.
    if (dlopen(shim_name, RTLD_LAZY | RTLD_NOLOAD) == nullptr)
        fabric::check_program_named(arguments[0]);
    execvp(program[0].c_str(), arguments.data());
    const int error = errno;
    fmt::print(stderr, "softhca: cannot run '{}': {}\n", program[0], std::strerror(error));
    return error == ENOENT ? status_not_found : status_not_executable;
}

}  // namespace softhca::cli
