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

/// Names an id, or a multicast join, to librdmacm. Small, since the library indexes a table by it.
using Handle = std::uint32_t;

struct Event {
    EventType type = EventType::established;
    std::int32_t status = 0;
    Handle id = 0;
    Handle owner = 0;  ///< the id that it counts against: the listener, for a request
    std::optional<Handle> join;
    std::uint64_t uid = 0;
    bool is_datagram = false;
    Offer offer;                 ///< the peer's
    ibv_ah_attr address{};       ///< of a datagram peer or a multicast group
    std::uint64_t argument = 0;  ///< of an event that the program wrote
};

/// An event channel: a queue, and a pipe that is readable exactly while the queue is not empty.
/// The program owns the reading end, and lends it to the functions that take a `reader`.
///
/// All but sleep() need the manager's lock.
class Channel {
public:
    using Events = std::vector<Event>;

    explicit Channel(os::Descriptor writer);
    Channel(const Channel&) = delete;
    ~Channel();

    /// Reports an error to poll once the program has closed the channel.
    int writer() const { return writer_.get(); }
    bool is_closed() const;

    void push(const Event& event);
    std::optional<Event> pop(int reader);
    /// Takes out the events that are about an id, or count against it.
    Events extract_of_id(int reader, Handle id) { return extract(reader, id); }
    Events extract_of_join(int reader, Handle join) { return extract(reader, key_of_join(join)); }

    /// The ids whose events come here.
    std::set<Handle>& ids() { return ids_; }

    /// Makes the next sleep() end at the next push().
    void prepare_to_sleep() { ++sleepers_; }
    /// False if a signal handler without SA_RESTART ran. A cancellation point.
    bool sleep();

    /// For a forked child: the events are its parent's, and so are the bytes in the pipe.
    void disown_events();
    bool is_inherited() const { return is_inherited_; }

private:
    static std::uint64_t key_of_join(Handle join) { return std::uint64_t{1} << 32 | join; }
    static std::array<std::uint64_t, 3> keys_of(const Event& event) {
        return {event.id, event.owner, event.join ? key_of_join(*event.join) : event.id};
    }
    Events extract(int reader, std::uint64_t key);

    os::Descriptor writer_;
    IndexedQueue<Event, keys_of> events_;
    std::set<Handle> ids_;
    sem_t wake_up_{};
    unsigned sleepers_ = 0;
    bool is_inherited_ = false;
};

}  // namespace softhca::device::cm
