#pragma once

#include <infiniband/verbs.h>
#include <semaphore.h>

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "fabric/ipc/cm_protocol.hpp"
#include "os/descriptor.hpp"
#include "os/indexed_queue.hpp"

namespace softhca::device::cm {

namespace ipc = fabric::cm;
using ipc::EventType;

/// Names an id or a multicast join to librdmacm, which uses it as an index. It must stay small.
using Handle = std::uint32_t;

struct Event {
    EventType type = EventType::established;
    std::int32_t status = 0;
    Handle id = 0;
    Handle owner = 0;  ///< the id that must acknowledge it: for a request, the listener
    std::optional<Handle> join;
    std::uint64_t uid = 0;
    bool is_datagram = false;
    ipc::ConnParam params;       ///< the peer's
    ibv_ah_attr address{};       ///< of a datagram peer or a multicast group
    std::uint64_t argument = 0;  ///< of an event that the program wrote
};

/// An event channel: a queue, and a pipe that is readable exactly while the queue is not empty.
/// The program owns the reading end, and the caller passes it as `reader`.
///
/// The caller holds cm_mutex, except for sleep().
class Channel {
public:
    using Events = std::vector<Event>;

    explicit Channel(os::Descriptor writer);
    Channel(const Channel&) = delete;
    ~Channel();

    /// poll reports an error on it once the program has closed the channel.
    int writer() const { return writer_.get(); }
    bool is_closed() const;

    void push(const Event& event);
    std::optional<Event> pop(int reader);
    const auto& events() const { return events_; }
    /// Removes the events that have this id as their `id` or `owner`, and returns them.
    Events extract_of_id(int reader, Handle id) { return extract(reader, id); }
    Events extract_of_join(int reader, Handle join) { return extract(reader, key_of_join(join)); }

    /// The ids whose events come here.
    std::set<Handle>& ids() { return ids_; }

    /// Makes the next sleep() end at the next push().
    void prepare_to_sleep() { ++sleepers_; }
    bool has_sleepers() const { return sleepers_ != 0; }
    /// Returns false if a signal handler without SA_RESTART ran. It is a cancellation point.
    bool sleep();

    /// For a forked child: the queued events and the bytes in the pipe belong to its parent.
    void disown_events();
    bool is_inherited() const { return is_inherited_; }

private:
    static std::uint64_t key_of_join(Handle join) { return std::uint64_t{1} << 32 | join; }
    static std::array<std::uint64_t, 3> keys_of(const Event& event) {
        return {event.id, event.owner, event.join ? key_of_join(*event.join) : event.id};
    }
    Events extract(int reader, std::uint64_t key);

    os::Descriptor writer_;
    os::IndexedQueue<Event, keys_of> events_;
    std::set<Handle> ids_;
    sem_t wake_up_{};
    unsigned sleepers_ = 0;
    bool is_inherited_ = false;
};

}  // namespace softhca::device::cm
