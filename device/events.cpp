#include "device/events.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

#include "device/context/process_state.hpp"
#include "os/error.hpp"
#include "os/hidden_descriptors.hpp"
#include "os/log.hpp"
#include "os/proc_folder.hpp"

namespace softhca::device {
namespace {

/// While there is a backlog, the pipe is kept at this many events.
constexpr std::size_t most_refilled = 64;

}  // namespace

os::Descriptor make_completion_pipe() {
    constexpr auto what = "cannot create a pipe";
    std::array<int, 2> ends{};
    os::check(pipe2(ends.data(), O_CLOEXEC), what);
    os::discard(ends[1]);
    const os::Descriptor reader(ends[0]);
    fchmod(reader.get(), DEFFILEMODE);  // EventQueue opens it again, perhaps as another user
    return os::reopen(reader.get(), O_RDWR, what);
}

EventQueue::EventQueue(int reader, Kind kind)
    : pipe_(os::reopen(reader, O_RDWR | O_NONBLOCK, "cannot open the event channel")),
      record_size_(static_cast<std::size_t>(kind)) {}

void EventQueue::push(const Record& record) {
    const std::lock_guard lock(mutex_);
    if (!backlog_.empty() || !write(record)) backlog_.push_back(record);
}

std::uint32_t EventQueue::withdraw(std::uint64_t subject) {
    const std::lock_guard lock(mutex_);
    std::vector<Record> unread = read_all();
    auto count = std::erase_if(unread, [&](const Record& one) { return one.subject == subject; });
    backlog_.extract(subject, [&](const Record&) { ++count; });

    // Only a few go back, or each withdrawal would have to read them all again.
    const std::size_t returned =
        write_all(std::span(unread).first(std::min(unread.size(), most_refilled)));
    for (; unread.size() > returned; unread.pop_back()) backlog_.push_front(unread.back());
    write_backlog();
    return static_cast<std::uint32_t>(count);
}

std::vector<EventQueue::Record> EventQueue::read_all() {
    std::vector<std::uint8_t> bytes(bytes_in_pipe());
    std::vector<Record> records(bytes.size() / record_size_);
    const ssize_t size = read(pipe_.get(), bytes.data(), bytes.size());
    records.resize(std::max<ssize_t>(size, 0) / record_size_);  // the application reads too
    for (std::size_t i = 0; i < records.size(); ++i)
        std::memcpy(&records[i], &bytes[i * record_size_], record_size_);
    return records;
}

std::size_t EventQueue::write_all(std::span<const Record> records) {
    std::array<std::uint8_t, most_refilled * sizeof(Record)> bytes;
    static_assert(sizeof bytes <= PIPE_BUF, "a pipe takes all of it or nothing");
    for (std::size_t i = 0; i < records.size(); ++i)
        std::memcpy(&bytes[i * record_size_], &records[i], record_size_);
    const long size = syscall(SYS_write, pipe_.get(), bytes.data(), records.size() * record_size_);
    return size > 0 ? records.size() : 0;
}

std::size_t EventQueue::bytes_in_pipe() const {
    int count = 0;
    syscall(SYS_ioctl, pipe_.get(), FIONREAD, &count);
    return static_cast<std::size_t>(count);
}

void EventQueue::refill() {
    const std::lock_guard lock(mutex_);
    write_backlog();
}

void EventQueue::write_backlog() {
    if (backlog_.empty()) return;
    for (std::size_t held = bytes_in_pipe() / record_size_;
         held < most_refilled && !backlog_.empty() && write(backlog_.front()); ++held) {
        backlog_.pop_front();
    }
}

bool EventQueue::write(const Record& record) {
    return syscall(SYS_write, pipe_.get(), &record, record_size_) > 0;  // no cancellation point
}

void EventSource::raise(std::uint32_t type) {
    if (queue_ == nullptr) return;
    ++raised_;
    fork_generation_ = Attachment::fork_generation();
    try {
        queue_->push({subject_, type, 0});
    } catch (const std::bad_alloc&) {
        --raised_;
        os::warn("softhca: an event is lost: its channel is full, and memory is exhausted");
    }
}

std::uint32_t EventSource::close() {
    EventQueue* queue = std::exchange(queue_, nullptr);
    // The pipe is shared with a parent, and what was raised there is the parent's to read.
    if (queue == nullptr || raised_ == 0 || fork_generation_ != Attachment::fork_generation())
        return 0;
    return raised_ - queue->withdraw(subject_);
}

}  // namespace softhca::device
