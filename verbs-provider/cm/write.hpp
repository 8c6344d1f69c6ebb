#pragma once

#include <sys/types.h>

#include <cstddef>

// A write to an event channel: the one place in the provider where a thread can be cancelled.
//
// glibc unwinds such a thread with the system's libgcc_s, which cannot drive the handlers and
// destructors of our own C++ runtime. So no frame may have any while the thread sleeps. write.cpp
// is compiled without exceptions, and cleans up as C does.
namespace softhca::provider::cm {

/// See ProviderHooks::write_cm_command.
int write_command(int channel, ino_t pipe, const void* data, std::size_t size);

// The steps of write_command, which are compiled with exceptions.

struct Wait;

struct CommandResult {
    int error = 0;
    Wait* wait = nullptr;  ///< Set if the command must wait. Pass it to end_wait.
};

CommandResult begin_command(int channel, ino_t pipe, const void* data, std::size_t size) noexcept;
/// Returns false if a signal interrupts the sleep. This is the cancellation point, so the function
/// may have no destructor and no handler.
bool sleep_on(Wait* wait);
/// Answers the command, if there is an event for it.
bool deliver_event(Wait* wait) noexcept;
void end_wait(void* wait) noexcept;

}  // namespace softhca::provider::cm
