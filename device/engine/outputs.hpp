#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "device/engine/qp_table.hpp"
#include "device/engine/slot_table.hpp"
#include "device/link/link.hpp"
#include "fabric/membership.hpp"
#include "os/poller.hpp"
#include "os/spin_lock.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// Where frames go: to another member of the fabric by one of the rings to it, or to a port,
/// which is either this process's own or lies behind a ring to its owner.
struct Destination {
    static constexpr std::uint32_t relay_lane = -1;  ///< for what has come in by a port

    MemberId member = 0;
    std::uint32_t lane = 0;
    /// With a member, this names a separate ring for the multicast datagrams that the port hears.
    std::uint64_t port_guid = 0;

    bool is_port() const { return member == 0 && port_guid != 0; }
    /// Whether the two differ at most in the thread whose ring they name.
    bool is_beside(const Destination& other) const {
        return member == other.member && port_guid == other.port_guid && lane != relay_lane &&
               other.lane != relay_lane;
    }
    bool operator==(const Destination&) const = default;
};

/// Who gets a copy of a datagram for a group.
struct Audience {
    std::uint32_t tag = 0;        ///< of its listeners in the fabric
    std::uint64_t port_guid = 0;  ///< of their adapter, if that has a port
    bool leaves_by_port = false;
};

using FrameBuffer = std::array<std::uint8_t, transport::max_frame_size>;

/// A link's transmit side, and the QPs that wait for room on it.
class Outlet {
public:
    Outlet(std::size_t its_slot, const Destination& to, std::unique_ptr<Transmitter> by)
        : slot(its_slot), destination(to), link(std::move(by)) {
        line_.reserve(1024);  // so that QPs keep their turns when memory is exhausted
    }

    bool has_line() const { return !line_.empty(); }
    void join_line(std::uint32_t qpn) { line_.push_back(qpn); }
    std::uint32_t leave_line();
    /// Takes the datagrams that a stalled link drops.
    FrameBuffer& scratch() { return scratch_; }

    const std::size_t slot;
    const Destination destination;
    const std::unique_ptr<Transmitter> link;
    os::SpinLock lock;  ///< for the link and the line
    /// It has stayed full for so long that datagrams no longer wait for it.
    bool is_stalled = false;
    /// One end has had no room for another ring, so threads without one of their own use this.
    std::atomic<bool> serves_all_lanes = false;

private:
    std::vector<std::uint32_t> line_;
    std::size_t front_ = 0;
    FrameBuffer scratch_{};
};

/// The transmitting side of the engine. Rings are made on first use. QPs that find a link full
/// take turns as it empties, so they hold up no QP that uses another.
class Outputs {
public:
    Outputs(const Membership& membership, const StationTable& stations, os::Poller& poller,
            const Board& board)
        : membership_(membership), stations_(stations), poller_(poller), board_(board) {}

    MemberId self() const { return membership_.id(); }
    MemberId owner_of(std::uint32_t qpn) const { return membership_.owner_of(qpn); }
    WaitingAnswers& waiting_answers() const { return membership_.waiting_answers(); }

    /// Null if nobody is there. `hint` is the slot where it was found last time. The ring may be
    /// that of another lane.
    Outlet* reach(const Destination& destination, std::size_t hint) {
        Outlet* outlet = outlets_.find(hint);
        return outlet != nullptr && outlet->destination == destination ? outlet
                                                                       : connect(destination);
    }

    /// A link to a listener of the group that a datagram would have to wait for, if there is one.
    [[gnu::noinline]] Outlet* full_outlet_of(const Audience& audience);
    [[gnu::noinline]] void multicast(const Audience& audience, transport::Bytes frame);
    /// Sends copies of the frames. Returns how many found room.
    std::size_t send(Outlet& outlet, std::span<const transport::Bytes> frames);
    void count_missed(std::uint64_t guid, std::size_t frames) {
        board_.count(guid, Counter::missed, frames);
    }
    void count_unsent(std::uint64_t guid = 0) { board_.count(guid, Counter::unsent); }

    /// Room for a frame that is for no link, or for several. It is the caller's while `lock` holds,
    /// which comes after a QP's and before an outlet's.
    FrameBuffer& scratch(std::unique_lock<os::SpinLock>& lock) {
        if (!lock) lock = std::unique_lock(scratch_lock_);
        return scratch_;
    }

    Outlet& add(const Destination& destination, std::unique_ptr<Transmitter> link);
    void remove(Outlet& outlet);
    Outlet* with_descriptor(int descriptor) const;

    /// Sends what has been written. The caller holds the outlet's lock.
    void flush(Outlet& outlet);

    /// Gives turns to waiting QPs. Returns whether any had one. The caller holds no QP's lock.
    bool serve() { return has_backlog() && serve_backlog(); }
    bool has_backlog() const { return !backlog_.empty(); }
    bool has_backlog(const Outlet& outlet) const { return backlog_.contains(outlet.slot); }
    /// Asks for a doorbell where room is awaited. Returns false if some link has none.
    bool arm();

    bool has_used_port() const;
    void nudge(transport::Time now);

private:
    [[gnu::noinline]] Outlet* connect(const Destination& destination) noexcept;
    Outlet* other_lane(const Destination& destination) const;
    /// Has the rings to that process serve all lanes. Returns one, if there is any.
    Outlet* share_lanes(const Destination& destination);
    [[gnu::noinline]] bool serve_backlog();
    template <typename Visit>
    void for_each_outlet(const Audience& audience, Visit visit);
    std::optional<std::uint32_t> next_in_line(Outlet& outlet);

    const Membership& membership_;
    const StationTable& stations_;
    os::Poller& poller_;
    const Board& board_;
    SlotSet backlog_;
    SlotSet maybe_unread_;
    SlotTable<Outlet> outlets_;
    std::mutex connecting_;
    os::SpinLock scratch_lock_;
    FrameBuffer scratch_{};
};

}  // namespace softhca::device
