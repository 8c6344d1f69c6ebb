#pragma once

#include <map>
#include <string>
#include <string_view>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

inline constexpr const char* shim_name = "libsofthca-shim.so";
/// Names the tree that shows a program's devices, for those that bypass libc.
inline constexpr const char* sysfs_variable = "SOFTHCA_SYSFS";

using Variables = std::map<std::string, std::string>;

/// Sets them in this process.
void set_variables(const Variables& variables);

/// The settings of this process's environment, once the given options have overridden it.
device::Settings override_settings(Variables given);

/// What a program needs in its environment to see the device. The caller adds `sysfs_variable`,
/// once it has a view.
Variables program_environment(const device::Settings& settings);

/// Takes the options and the shim out of this process's environment, if it has inherited any.
void forget_inherited_device();

/// As one word for a POSIX shell.
std::string shell_quoted(std::string_view text);

}  // namespace softhca::cli
