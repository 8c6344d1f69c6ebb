#include "device/events.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "device/attachment.hpp"
#include "os/error.hpp"

namespace softhca::device {

EventQueue::EventQueue(int reader, Kind kind)
    : pipe_(os::check(
          open(os::text("/proc/self/fd/", reader).c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC),
          "cannot open the event channel")),
      record_size_(static_cast<std::size_t>(kind)) {}

void EventQueue::push(const Record& record) {
    const std::lock_guard lock(mutex_);
    if (!backlog_.empty() || !write(record)) backlog_.push_back(record);
}

std::uint32_t EventQueue::withdraw(std::uint64_t subject) {
    const std::lock_guard lock(mutex_);
    std::deque<Record> unread;
    for (Record record{}; read(pipe_.get(), &record, record_size_) > 0;) unread.push_back(record);
    backlog_.insert(backlog_.begin(), unread.begin(), unread.end());
    const auto count =
        std::erase_if(backlog_, [&](const Record& record) { return record.subject == subject; });
    write_backlog();
    return static_cast<std::uint32_t>(count);
}

void EventQueue::refill() {
    const std::lock_guard lock(mutex_);
    write_backlog();
}

void EventQueue::write_backlog() {
    while (!backlog_.empty() && write(backlog_.front())) backlog_.pop_front();
}

bool EventQueue::write(const Record& record) {
    return syscall(SYS_write, pipe_.get(), &record, record_size_) > 0;  // no cancellation point
}

void EventSource::raise(std::uint32_t type) {
    if (queue_ == nullptr) return;
    ++raised_;
    fork_generation_ = Attachment::fork_generation();
    queue_->push({subject_, type, 0});
}

std::uint32_t EventSource::close() {
    EventQueue* queue = std::exchange(queue_, nullptr);
    // The pipe is shared with a parent, and what was raised there is the parent's to read.
    if (queue == nullptr || raised_ == 0 || fork_generation_ != Attachment::fork_generation())
        return 0;
    return raised_ - queue->withdraw(subject_);
}

}  // namespace softhca::device
