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
    volatile Progress progress = begin_command(channel, pipe, data, size);
    if (progress.wait == nullptr) return progress.error;
    pthread_cleanup_push(end_wait, progress.wait);
    progress.error = await_event(progress.wait);
    pthread_cleanup_pop(1);
    return progress.error;
}

}  // namespace softhca::provider::cm
