#pragma once

namespace softhca::cli::explore {

/// Moves this process into a new network namespace that has only a loopback interface, so that
/// its TCP ports are its own. It keeps its user and group. Returns false if that has failed.
bool enter_own_network();

/// Whether the kernel allows that. A child process tries it.
bool can_have_own_network();

}  // namespace softhca::cli::explore
