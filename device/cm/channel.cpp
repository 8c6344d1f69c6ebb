#include "device/cm/channel.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/error.hpp"

namespace softhca::device::cm {
namespace {

/// The reading end may be blocking, so this asks first how much there is.
void empty_pipe(int reader) {
    std::array<char, 16> bytes{};
    int count = 0;
    if (ioctl(reader, FIONREAD, &count) < 0 || count == 0) return;
    os::check(read(reader, bytes.data(), bytes.size()), "cannot read the event channel");
}

}  // namespace

Channel::Channel(os::Descriptor writer) : writer_(std::move(writer)) {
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
    // It fails only if the program has just closed the channel.
    if (events_.size() == 1 && write(writer(), "", 1) < 0) return;
    for (; sleepers_ > 0; --sleepers_) sem_post(&wake_up_);
}

std::optional<Event> Channel::pop(int reader) {
    if (events_.empty()) {
        if (is_inherited_) empty_pipe(reader);
        return std::nullopt;
    }
    const Event event = events_.front();
    events_.pop_front();
    if (events_.empty()) empty_pipe(reader);
    return event;
}

Channel::Events Channel::extract(int reader, const std::function<bool(const Event&)>& is_wanted) {
    Events wanted;
    for (auto next = events_.begin(); next != events_.end();) {
        const auto event = next++;
        if (is_wanted(*event)) wanted.splice(wanted.end(), events_, event);
    }
    if (!wanted.empty() && events_.empty()) empty_pipe(reader);
    return wanted;
}

// Unlike poll, a semaphore restarts after a signal just as a write to the kernel's device does.
bool Channel::sleep() {
    return sem_wait(&wake_up_) == 0;
}

void Channel::disown_events() {
    events_.clear();
    sleepers_ = 0;
    is_inherited_ = true;
}

}  // namespace softhca::device::cm
