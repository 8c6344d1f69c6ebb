#pragma once

#include <functional>

namespace softhca::os {

/// Runs `task` in a child that shares our memory, as after vfork, and waits for it. The child may
/// change its working folder and close its copies of our descriptors. It sends no SIGCHLD, and the
/// program's calls of wait() do not see it.
///
/// The task makes only system calls, and returns 0 or an errno. So does this.
int run_in_child(std::function<int()> task);

}  // namespace softhca::os
