#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "device/wait_facts.hpp"
#include "os/descriptor.hpp"
#include "os/indexed_queue.hpp"
#include "os/mutex.hpp"

namespace softhca::device {

/// A completion channel, as the application gets it: a pipe that is open for writing too, so that
/// it never reads end-of-file.
os::Descriptor make_completion_pipe();

/// Writes events into a pipe, from which the application takes them with one read() each.
/// Events for which the pipe has no room wait in a backlog, so that none is lost.
class EventQueue {
public:
    /// A completion event consists of `subject` alone.
    struct Record {
        std::uint64_t subject;
        std::uint32_t type;
        std::uint32_t reserved;
    };
    enum class Kind : std::size_t {
        completion = sizeof(std::uint64_t),
        asynchronous = sizeof(Record)
    };

    /// `reader` is the program's end of the pipe. We open the pipe again, so that our end can be
    /// non-blocking whatever the program's is.
    EventQueue(int reader, Kind kind);

    void push(const Record& record);
    /// Takes back the unread events of one subject, and returns how many there were.
    std::uint32_t withdraw(std::uint64_t subject);
    /// The application has taken an event, so the pipe may need one from the backlog.
    void refill();
    /// For asynchronous events: says so if the application has left some unread.
    void add_facts(Facts& facts, std::string_view device);

private:
    static std::array<std::uint64_t, 1> keys_of(const Record& record) { return {record.subject}; }

    std::vector<Record> read_all();
    /// Writes up to 64 records with one call. Returns how many it wrote, which is all or none.
    std::size_t write_all(std::span<const Record> records);
    std::size_t bytes_in_pipe() const;
    void write_backlog() REQUIRES(mutex_);

    os::Mutex mutex_;
    os::Descriptor pipe_;
    std::size_t record_size_;
    os::IndexedQueue<Record, keys_of> backlog_ GUARDED_BY(mutex_);  ///< newer than all in the pipe
    /// Empty if it has been withdrawn.
    std::optional<Record> latest_ GUARDED_BY(mutex_);
};

/// Raises the events of one verbs object on one queue, and counts them, since destroying the object
/// must wait until the program has acknowledged each. Its owner's lock guards it.
class EventSource {
public:
    EventSource(EventQueue* queue, const void* subject)
        : queue_(queue), subject_(reinterpret_cast<std::uintptr_t>(subject)) {}

    [[gnu::noinline]] void raise(std::uint32_t type = 0);
    std::uint32_t raised() const { return raised_; }
    /// Ends its events and withdraws the unread. Returns how many the application has been given.
    std::uint32_t close();

private:
    EventQueue* queue_;
    std::uint64_t subject_;
    std::uint32_t raised_ = 0;
    unsigned fork_generation_ = 0;  ///< in which it last raised one
};

}  // namespace softhca::device
