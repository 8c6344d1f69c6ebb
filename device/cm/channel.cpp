#include "device/cm/channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "os/error.hpp"

namespace softhca::device::cm {
namespace {

/// Leaves at most `kept` bytes in the pipe. The reading end may be blocking, so this first asks how
/// many there are.
void drain_pipe(int reader, std::size_t kept) {
    std::array<char, 256> bytes{};
    int count = 0;
    while (ioctl(reader, FIONREAD, &count) == 0 && std::cmp_greater(count, kept)) {
        const std::size_t surplus = static_cast<std::size_t>(count) - kept;
        os::check(read(reader, bytes.data(), std::min(surplus, bytes.size())),
                  "cannot read the event channel");
        if (surplus <= bytes.size()) return;
    }
}

}  // namespace

Channel::Channel(os::Descriptor writer) : writer_(std::move(writer)) {
    fcntl(writer_.get(), F_SETFL, O_NONBLOCK);
    sem_init(&wake_up_, 0, 0);
}

Channel::~Channel() {
    sem_destroy(&wake_up_);
}

bool Channel::is_closed() const {
    pollfd probe{writer(), 0, 0};
    return poll(&probe, 1, 0) > 0;
}

void Channel::push(const Event& event) {
    events_.push_back(event);
    // One byte per event gives EPOLLET an edge for each. A full pipe is readable in any case.
    // Any other failure means that the program has just closed the channel.
    if (write(writer(), "", 1) < 0 && errno != EAGAIN) return;
    for (; sleepers_ > 0; --sleepers_) sem_post(&wake_up_);
}

std::optional<Event> Channel::pop(int reader) {
    if (events_.empty()) {
        if (is_inherited_) drain_pipe(reader, 0);
        return std::nullopt;
    }
    const Event event = events_.front();
    events_.pop_front();
    drain_pipe(reader, events_.size());
    return event;
}

Channel::Events Channel::extract(int reader, std::uint64_t key) {
    Events wanted;
    events_.extract(key, [&](const Event& event) { wanted.push_back(event); });
    if (!wanted.empty()) drain_pipe(reader, events_.size());
    return wanted;
}

// A semaphore, unlike poll, restarts under SA_RESTART, as a wait in the kernel's device does.
bool Channel::sleep() {
    return sem_wait(&wake_up_) == 0;
}

void Channel::disown_events() {
    events_.clear();
    sleepers_ = 0;
    is_inherited_ = true;
}

}  // namespace softhca::device::cm
