#include "os/poller.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "os/error.hpp"

namespace softhca::os {

using namespace std::chrono_literals;

Poller::Poller() : epoll_(check(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set")) {}

void Poller::watch(int descriptor, bool for_writing) {
    set(descriptor, EPOLLIN | (for_writing ? EPOLLOUT : 0U));
}

void Poller::watch_once(int descriptor) {
    set(descriptor, EPOLLIN | EPOLLONESHOT);
}

void Poller::watch_for_hang_up(int descriptor) {
    set(descriptor, EPOLLRDHUP | EPOLLONESHOT);
}

void Poller::set(int descriptor, std::uint32_t events) {
    epoll_event event{events, {}};
    event.data.fd = descriptor;
    int result = epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event);
    if (result < 0 && errno == EEXIST) {
        result = epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event);
    }
    check(result, "cannot watch a descriptor");
}

void Poller::forget(int descriptor) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void Poller::wait(std::optional<std::chrono::nanoseconds> limit,
                  const std::function<void(int)>& ready) {
    int milliseconds = -1;
    if (limit && *limit > 0ns && *limit < 1ms) {  // finer than epoll_wait can count
        pollfd whole_set{epoll_.get(), POLLIN, 0};
        const timespec span{0, limit->count()};
        if (ppoll(&whole_set, 1, &span, nullptr) == 0) return;
        milliseconds = 0;
    } else if (limit) {
        const auto count = std::chrono::duration_cast<std::chrono::milliseconds>(*limit).count();
        milliseconds = static_cast<int>(std::clamp<std::int64_t>(count, 0, INT_MAX));
    }
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds);
    if (count < 0 && errno == EINTR) return;
    check(count, "cannot wait for events");
    for (int i = 0; i < count; ++i) ready(events[i].data.fd);
}

bool is_any_readable(std::span<const int> descriptors) {
    std::vector<pollfd> polled;
    polled.reserve(descriptors.size());
    for (const int descriptor : descriptors) polled.push_back({descriptor, POLLIN, 0});
    timespec no_time{};
    syscall(SYS_ppoll, polled.data(), polled.size(), &no_time, nullptr, 0);
    return std::ranges::any_of(polled,
                               [](const pollfd& one) { return (one.revents & POLLIN) != 0; });
}

}  // namespace softhca::os
