#pragma once

namespace softhca::shim {

/// Wraps the action that the signal has now, as if the program had just installed it.
void wrap_present_action(int signal);

}  // namespace softhca::shim
