#include "device/events.hpp"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

#include "device/fork.hpp"
#include "os/log.hpp"
#include "os/proc_folder.hpp"
#include "os/text.hpp"

namespace softhca::device {
namespace {

/// While there is a backlog, the pipe is kept at this many events.
constexpr std::size_t refill_limit = 64;

std::string name_of_event(std::uint32_t type) {
    switch (type) {
    case IBV_EVENT_CQ_ERR: return "IBV_EVENT_CQ_ERR";
    case IBV_EVENT_QP_FATAL: return "IBV_EVENT_QP_FATAL";
    case IBV_EVENT_QP_REQ_ERR: return "IBV_EVENT_QP_REQ_ERR";
    case IBV_EVENT_QP_ACCESS_ERR: return "IBV_EVENT_QP_ACCESS_ERR";
    case IBV_EVENT_COMM_EST: return "IBV_EVENT_COMM_EST";
    case IBV_EVENT_SQ_DRAINED: return "IBV_EVENT_SQ_DRAINED";
    case IBV_EVENT_DEVICE_FATAL: return "IBV_EVENT_DEVICE_FATAL";
    case IBV_EVENT_PORT_ACTIVE: return "IBV_EVENT_PORT_ACTIVE";
    case IBV_EVENT_PORT_ERR: return "IBV_EVENT_PORT_ERR";
    case IBV_EVENT_LID_CHANGE: return "IBV_EVENT_LID_CHANGE";
    case IBV_EVENT_PKEY_CHANGE: return "IBV_EVENT_PKEY_CHANGE";
    case IBV_EVENT_SM_CHANGE: return "IBV_EVENT_SM_CHANGE";
    case IBV_EVENT_SRQ_LIMIT_REACHED: return "IBV_EVENT_SRQ_LIMIT_REACHED";
    case IBV_EVENT_QP_LAST_WQE_REACHED: return "IBV_EVENT_QP_LAST_WQE_REACHED";
    case IBV_EVENT_CLIENT_REREGISTER: return "IBV_EVENT_CLIENT_REREGISTER";
    case IBV_EVENT_GID_CHANGE: return "IBV_EVENT_GID_CHANGE";
    default: return os::text("event ", type);
    }
}

}  // namespace

os::Descriptor make_completion_pipe() {
    const os::Descriptor reader = os::make_pipe().reader;
    fchmod(reader.get(), DEFFILEMODE);  // EventQueue opens it again, perhaps as another user
    return os::reopen(reader.get(), O_RDWR, "cannot create a pipe");
}

EventQueue::EventQueue(int reader, Kind kind)
    : pipe_(os::reopen(reader, O_RDWR | O_NONBLOCK, "cannot open the event channel")),
      record_size_(static_cast<std::size_t>(kind)) {}

void EventQueue::push(const Record& record) {
    const os::LockGuard lock(mutex_);
    if (!backlog_.empty() || write_all({&record, 1}) == 0) backlog_.push_back(record);
    latest_ = record;
}

std::uint32_t EventQueue::withdraw(std::uint64_t subject) {
    const os::LockGuard lock(mutex_);
    if (latest_ && latest_->subject == subject) latest_.reset();
    std::vector<Record> unread = read_all();
    auto count = std::erase_if(unread, [&](const Record& one) { return one.subject == subject; });
    backlog_.extract(subject, [&](const Record&) { ++count; });

    // Only a few events return to the pipe, since each later withdrawal must read the whole pipe.
    const std::size_t returned =
        write_all(std::span(unread).first(std::min(unread.size(), refill_limit)));
    for (; unread.size() > returned; unread.pop_back()) backlog_.push_front(unread.back());
    write_backlog();
    return static_cast<std::uint32_t>(count);
}

std::vector<EventQueue::Record> EventQueue::read_all() {
    std::vector<std::uint8_t> bytes(bytes_in_pipe());
    std::vector<Record> records(bytes.size() / record_size_);
    const ssize_t size = read(pipe_.get(), bytes.data(), bytes.size());
    records.resize(std::max<ssize_t>(size, 0) / record_size_);  // the program may have read some
    for (std::size_t i = 0; i < records.size(); ++i)
        std::memcpy(&records[i], &bytes[i * record_size_], record_size_);
    return records;
}

std::size_t EventQueue::write_all(std::span<const Record> records) {
    std::array<std::uint8_t, refill_limit * sizeof(Record)> bytes;
    static_assert(sizeof bytes <= PIPE_BUF, "a pipe takes all of it or nothing");
    for (std::size_t i = 0; i < records.size(); ++i)
        std::memcpy(&bytes[i * record_size_], &records[i], record_size_);
    // write() would be a cancellation point.
    const long size = syscall(SYS_write, pipe_.get(), bytes.data(), records.size() * record_size_);
    return size > 0 ? records.size() : 0;
}

std::size_t EventQueue::bytes_in_pipe() const {
    int count = 0;
    syscall(SYS_ioctl, pipe_.get(), FIONREAD, &count);
    return static_cast<std::size_t>(count);
}

void EventQueue::refill() {
    const os::LockGuard lock(mutex_);
    write_backlog();
}

void EventQueue::add_facts(Facts& facts, std::string_view device) {
    const os::LockGuard lock(mutex_);
    const std::size_t unread = bytes_in_pipe() / record_size_ + backlog_.size();
    if (unread == 0) return;
    facts.add(fabric::Wait::Kind::async_event_unread,
              os::text(device, ": ", os::counted(unread, "asynchronous event"), " unread",
                       latest_ ? os::text(", ending with ", name_of_event(latest_->type)) : ""));
}

void EventQueue::write_backlog() {
    if (backlog_.empty()) return;
    for (std::size_t held = bytes_in_pipe() / record_size_;
         held < refill_limit && !backlog_.empty() && write_all({&backlog_.front(), 1}) != 0;
         ++held) {
        backlog_.pop_front();
    }
}

void EventSource::raise(std::uint32_t type) {
    if (queue_ == nullptr) return;
    ++raised_;
    fork_generation_ = fork_generation();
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
    if (queue == nullptr || raised_ == 0 || fork_generation_ != fork_generation()) return 0;
    return raised_ - queue->withdraw(subject_);
}

}  // namespace softhca::device
