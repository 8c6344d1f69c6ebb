// Cancels a thread that waits for an rdma_cm event, and prints "done" if it cleaned up. Compiled
// without exceptions this is a C program; with them, the clean-up is a destructor.
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "connection.hpp"

namespace {

std::atomic<pid_t> waiter;
bool has_cleaned_up = false;

void* await_event(void* channel) {
    pthread_cleanup_push([](void*) { has_cleaned_up = true; }, nullptr);
    waiter = gettid();
    rdma_cm_event* event = nullptr;
    rdma_get_cm_event(static_cast<rdma_event_channel*>(channel), &event);
    pthread_cleanup_pop(0);
    return nullptr;
}

bool is_asleep(pid_t thread) {
    std::array<char, 64> path{};
    std::snprintf(path.data(), path.size(), "/proc/self/task/%d/stat", thread);
    FILE* status = std::fopen(path.data(), "r");
    char state = 0;
    REQUIRE(status && std::fscanf(status, "%*d %*s %c", &state) == 1);
    std::fclose(status);
    return state == 'S';
}

}  // namespace

int main() {
    rdma_event_channel* channel = rdma_create_event_channel();
    REQUIRE(channel);
    pthread_t thread{};
    void* result = nullptr;
    REQUIRE(pthread_create(&thread, nullptr, await_event, channel) == 0);
    // Any sooner, it would be cancelled before it reaches the provider.
    while (waiter == 0 || !is_asleep(waiter)) usleep(1000);
    pthread_cancel(thread);
    REQUIRE(pthread_join(thread, &result) == 0);
    REQUIRE(result == PTHREAD_CANCELED && has_cleaned_up);
    rdma_destroy_event_channel(channel);
    std::puts("done");
}
