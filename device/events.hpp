#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "os/descriptor.hpp"
#include "os/indexed_queue.hpp"

namespace softhca::device {

/// A completion channel, as the application gets it: a pipe that is open for writing too, so that
/// it never reads end-of-file.
os::Descriptor make_completion_pipe();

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
    /// The application has taken an event, so the pipe may need one from the backlog.
    void refill();

private:
    static std::array<std::uint64_t, 1> keys_of(const Record& record) { return {record.subject}; }

    std::vector<Record> read_all();
    /// Writes a few at once. Returns how many, which is all or none.
    std::size_t write_all(std::span<const Record> records);
    std::size_t bytes_in_pipe() const;
    void write_backlog();
    bool write(const Record& record);

    std::mutex mutex_;
    os::Descriptor pipe_;
    std::size_t record_size_;
    IndexedQueue<Record, keys_of> backlog_;  ///< newer than all in the pipe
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
