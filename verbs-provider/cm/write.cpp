#include "verbs-provider/cm/write.hpp"

#include <pthread.h>

#include <cerrno>

namespace softhca::provider::cm {
namespace {

int await_event(Wait* wait) {
    while (sleep_on(wait)) {
        if (deliver_event(wait)) return 0;
    }
    return EINTR;
}

}  // namespace

int write_command(int channel, ino_t pipe, const void* data, std::size_t size) {
    // Volatile, as it changes after the setjmp in pthread_cleanup_push.
    volatile CommandResult result = begin_command(channel, pipe, data, size);
    if (result.wait == nullptr) return result.error;
    pthread_cleanup_push(end_wait, result.wait);
    result.error = await_event(result.wait);
    pthread_cleanup_pop(1);
    return result.error;
}

}  // namespace softhca::provider::cm
