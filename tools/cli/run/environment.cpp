#include "tools/cli/run/environment.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "fabric/ipc/daemon_connection.hpp"
#include "fabric/telemetry/capture.hpp"
#include "os/race_detector.hpp"
#include "tools/cli/base/options.hpp"
#include "tools/cli/fault/fault.hpp"

namespace softhca::cli {
namespace {

std::string_view inherited(const char* variable) {
    const char* value = std::getenv(variable);
    return value != nullptr ? value : "";
}

/// The entries of LD_PRELOAD, except any build's shim.
std::vector<std::string_view> users_preloads() {
    std::vector<std::string_view> entries;
    for (std::string_view rest = inherited("LD_PRELOAD"); !rest.empty();) {
        const std::string_view entry = rest.substr(0, rest.find_first_of(": "));
        if (!entry.empty() && !entry.ends_with(shim_name)) entries.push_back(entry);
        rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    }
    return entries;
}

/// The user's entries, and then ours: a sanitizer must come first.
std::string preload_list(const std::string& shim) {
    std::vector<std::string_view> entries = users_preloads();
    entries.emplace_back(shim);
    return fmt::format("{}", fmt::join(entries, ":"));
}

/// The variable's colon-separated list, with `entry` in it once.
std::string list_with(const char* variable, const std::string& entry) {
    const std::string_view list = inherited(variable);
    if (list.empty()) return entry;
    const bool has_it = fmt::format(":{}:", list).find(':' + entry + ':') != std::string::npos;
    return has_it ? std::string(list) : fmt::format("{}:{}", list, entry);
}

/// A runtime that is linked statically, as Clang's is, never asks the shim for its suppressions.
/// Our entry comes first, so that a file which the user names takes its place.
std::string tsan_options(const std::string& folder) {
    const char quote = folder.find('"') == std::string::npos ? '"' : '\'';
    const std::string entry = fmt::format("suppressions={0}{1}/tsan.supp{0}", quote, folder);
    const std::string_view given = inherited("TSAN_OPTIONS");
    if (given.find(entry) != std::string::npos) return std::string(given);
    return given.empty() ? entry : fmt::format("{}:{}", entry, given);
}

void add_shim(Variables& variables) {
    const std::string folder = device::library_folder();
    if (folder.find_first_of(":;") != std::string::npos) {
        throw os::Error(EINVAL, "the dynamic loader cannot preload from '", folder,
                        "': move softhca to a path without a colon or semicolon");
    }
    // A space separates the entries of LD_PRELOAD, but not those of LD_LIBRARY_PATH.
    const bool has_space = folder.find(' ') != std::string::npos;
    if (has_space) variables["LD_LIBRARY_PATH"] = list_with("LD_LIBRARY_PATH", folder);
    variables["LD_PRELOAD"] =
        preload_list(has_space ? std::string(shim_name) : fmt::format("{}/{}", folder, shim_name));
    // GCC's AddressSanitizer otherwise aborts a program that has anything preloaded.
    variables["ASAN_OPTIONS"] = list_with("ASAN_OPTIONS", "verify_asan_link_order=0");
    if (os::race_detector::needs_hints) variables["TSAN_OPTIONS"] = tsan_options(folder);
}

/// PATH, with our rdma, ibdev2netdev and show_gids first, and no other build's.
std::string search_path() {
    const char* given = std::getenv("PATH");
    // Without one, execvp searches these. An empty entry counts: it is the current folder.
    std::istringstream entries(fmt::format("{}:", given != nullptr ? given : "/bin:/usr/bin"));
    std::string path = device::library_folder() / "bin";
    for (std::string entry; std::getline(entries, entry, ':');) {
        if (!entry.ends_with("/lib/softhca/bin")) path += ':' + entry;
    }
    return path;
}

}  // namespace

void set_variables(const Variables& variables) {
    for (const auto& [name, value] : variables) {
        os::check(setenv(name.c_str(), value.c_str(), 1), "cannot set ", name);
    }
}

device::Settings override_settings(Variables given) {
    // An option also overrides an inherited one that cannot stand beside it.
    const auto displace = [&](const char* variable) {
        if (!inherited(variable).empty()) given.emplace(variable, "");
    };
    const auto gives = [&](const char* variable, const char* value) {
        return given.contains(variable) && strcasecmp(given[variable].c_str(), value) == 0;
    };
    if (gives("SOFTHCA_VERBOSE", "1")) displace("SOFTHCA_QUIET");
    if (gives("SOFTHCA_QUIET", "1")) displace("SOFTHCA_VERBOSE");
    if (gives("SOFTHCA_LINK", "shm") || gives("SOFTHCA_LINK", "udp")) displace("SOFTHCA_EAL");
    set_variables(given);
    return device::Settings::from_environment();
}

Variables program_environment(const device::Settings& settings) {
    Variables variables;
    for (const Option& option : options) {
        if (const char* value = std::getenv(option.variable)) variables[option.variable] = value;
    }
    // The folder itself, so that descendants agree whatever their user and their current folder.
    variables["SOFTHCA_FABRIC"] = settings.folder;
    if (!settings.capture.empty()) {
        const device::Capture trial(settings.capture);  // refuses a file that cannot be one
        variables["SOFTHCA_CAPTURE"] = settings.capture;
    }
    if (const auto seed = prepare_faults(settings))
        variables["SOFTHCA_SEED"] = std::to_string(*seed);
    add_shim(variables);
    variables["PATH"] = search_path();
    // The shim leads this into the tree of whichever devices a program sees.
    if (inherited("DAT_OVERRIDE").empty()) {
        variables["DAT_OVERRIDE"] = "/sys/class/infiniband_dat/dat.conf";
    }
    return variables;
}

void forget_inherited_device() {
    for (const Option& option : options) unsetenv(option.variable);
    unsetenv("SOFTHCA_TEST_LOG");
    unsetenv(sysfs_variable);
    set_variables({{"LD_PRELOAD", fmt::format("{}", fmt::join(users_preloads(), ":"))}});
}

std::string shell_quoted(std::string_view text) {
    std::string quoted = "'";
    for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
    return quoted + "'";
}

}  // namespace softhca::cli
