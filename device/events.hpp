#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "os/descriptor.hpp"

namespace softhca::device {

/// Writes events into a pipe, from which the application takes them with one read() each.
class EventQueue {
public:
    /// A completion event is the first member alone.
    struct Record {
        std::uint64_t subject;
        std::uint32_t type;
        std::uint32_t reserved;
    };
    enum class Kind : std::size_t {
        completion = sizeof(std::uint64_t),
        asynchronous = sizeof(Record)
    };

    /// `reader` is the application's end. We open the pipe anew, to be non-blocking on our own.
    EventQueue(int reader, Kind kind);

    void push(const Record& record);
    /// Takes back the unread events of one subject, and returns how many there were.
    std::uint32_t withdraw(std::uint64_t subject);
    /// The application has taken an event, so the pipe may have room for those that overflowed.
    void refill();

private:
    void write_backlog();
    bool write(const Record& record);

    std::mutex mutex_;
    os::Descriptor pipe_;
    std::size_t record_size_;
    std::deque<Record> backlog_;
};

/// The events of one object on one queue. Its owner's lock guards it.
class EventSource {
public:
    EventSource(EventQueue* queue, const void* subject)
        : queue_(queue), subject_(reinterpret_cast<std::uintptr_t>(subject)) {}

    [[gnu::noinline]] void raise(std::uint32_t type = 0);
    /// Ends its events and withdraws the unread. Returns how many the application has been given.
    std::uint32_t close();

private:
    EventQueue* queue_;
    std::uint64_t subject_;
    std::uint32_t raised_ = 0;
    unsigned fork_generation_ = 0;  ///< in which it last raised one
};

}  // namespace softhca::device
