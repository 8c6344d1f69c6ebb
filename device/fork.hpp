#pragma once

#include "os/mutex.hpp"

namespace softhca::device {

/// The groups of locks that a fork takes, in the lock order that docs/architecture.md gives. A fork
/// need not take those that are held only under the object lock. Nor does it take a CQ's `polling`
/// or a QP's `building`, which belong to a sequence of calls that the program has begun.
enum class ForkStage {
    strict,
    mad_files,
    process_states,
    cm,
    handles,
    strict_buffers,
    pin_table,
    count
};

/// What a part of softhca does around a fork, so that the child inherits none of its data in the
/// middle of a change. Any member may be null.
struct ForkHandler {
    os::Mutex* mutex = nullptr;  ///< held from before `prepare` until after the other two
    void (*prepare)() = nullptr;
    void (*in_parent)() = nullptr;
    void (*in_child)() = nullptr;
};

/// Has every fork run `handler`, which is never destroyed. Stages prepare in the order of
/// ForkStage and finish in the reverse order, whenever they were set. Calling it again is harmless.
void set_fork_handler(ForkStage stage, const ForkHandler& handler);

/// How many forks lie between the program's start and this process.
unsigned fork_generation();

}  // namespace softhca::device
