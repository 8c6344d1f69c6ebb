#pragma once

#include <map>
#include <string>

#include "fabric/config/settings.hpp"

namespace softhca::cli {

inline constexpr const char* shim_name = "libsofthca-shim.so";
/// The variable that holds the path of a program's sysfs tree, for programs that bypass libc.
inline constexpr const char* sysfs_variable = "SOFTHCA_SYSFS";

using Variables = std::map<std::string, std::string>;

/// Sets the variables in this process's environment.
void set_variables(const Variables& variables);

/// Sets the variables of the given options, and then parses this process's environment.
fabric::Settings override_settings(Variables given);

/// Returns the variables that give a program the device. The caller adds `sysfs_variable`, whose
/// value comes from the daemon.
Variables program_environment(const fabric::Settings& settings);

/// Takes the options and the shim out of this process's environment, if it has inherited any.
void forget_inherited_device();

}  // namespace softhca::cli
