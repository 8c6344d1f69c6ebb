#pragma once

#include <sys/types.h>

namespace softhca::shim {

/// Gives `user` these rights (S_IROTH and so on) through the POSIX ACL of an open file, and changes
/// nobody else's. Returns false on failure. Async-signal-safe.
bool grant(int file, uid_t user, mode_t rights);

}  // namespace softhca::shim
