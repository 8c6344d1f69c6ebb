// What the program can know of its objects, which is less than the adapter knows: a request is
// outstanding here until the program has polled a completion that covers it.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "transport/time.hpp"
#include "verbs-provider/strict/finding.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider::strict {

struct Region {
    device::MemoryRegion::Extent extent;
    /// Empty if it is on demand, so that the program may leave it unmapped, or deregistered.
    std::weak_ptr<device::Pin> pin;
    Stack deregistration;
};

/// Some of the process's memory.
struct Span : os::AddressRange {
    friend std::ostream& operator<<(std::ostream& out, const Span& span) {
        return out << "the " << span.size() << " bytes at " << os::Hex{span.start};
    }
};

struct Piece : Span {
    std::shared_ptr<const Region> region;
    std::optional<std::size_t> digest;  ///< of what the adapter is to send from it
};

/// A receive, or what a request has in common with one.
struct Work {
    std::uint64_t id = 0;
    Stack posting;
    std::vector<Piece> pieces;
};

struct Request : Work {
    bool is_signalled = false;
    bool is_fenced = false;
    bool fetches = false;      ///< a read or an atomic
    std::uint64_t serial = 0;  ///< among all of the process's
};

struct CqShadow {
    /// At a poll that took something.
    struct Moment {
        transport::Time time;
        std::int64_t excess;  ///< `signalled` less `receives_polled`
    };

    const ibv_context* context = nullptr;
    const ibv_cq* cq = nullptr;
    bool may_overrun = false;
    std::int64_t signalled = 0;  ///< requests that have not been polled
    std::int64_t receives_polled = 0;
    std::deque<Moment> fullest;  ///< each has more excess than all later moments
};

struct SrqShadow {
    std::deque<Work> receives;
};

struct QpShadow {
    device::QueuePair& core() const { return Qp::of(qp).core; }

    ibv_qp* qp = nullptr;
    CqShadow* send_cq = nullptr;
    ibv_qp_attr settings{};  ///< as of the latest ibv_modify_qp
    bool was_reset = false;

    std::deque<Request> requests;
    std::size_t watched = 0;  ///< how many of the latest still have to keep their buffers
    std::deque<Work> receives;

    bool has_met_peer = false;
    std::optional<unsigned> peer_read_depth;  ///< if it is less than ours

    // The expected PSN tells whether the peer may have written into this process.
    std::uint32_t psn_seen = 0;
    std::uint64_t psn_moved = 0;        ///< the latest serial when a change was noticed
    std::uint32_t psn_of_receives = 0;  ///< what it would be if only polled receives had come
    Span written;                       ///< holds all targets of its own writes
};

/// A changed buffer that is no finding if one of these QPs was written to.
struct Suspicion {
    Finding finding;
    std::vector<std::uint32_t> qpns;
    unsigned patience = 1024;  ///< in receives; PSNs wrap, so they prove nothing for ever
};

/// All of the process's. Every check is called with the mutex held, which comes before the
/// device's locks.
struct Shadows {
    std::mutex mutex;
    std::map<std::pair<const ibv_context*, std::uint32_t>, std::shared_ptr<Region>> regions;
    std::map<const ibv_cq*, CqShadow> cqs;
    std::map<ibv_srq*, SrqShadow> srqs;
    std::map<std::uint32_t, QpShadow> qps;

    std::set<std::uint32_t> watching;  ///< the QPs that may have watched requests
    std::uint64_t serial = 0;
    bool is_writable = false;  ///< some region has been open to peers' writes
    std::optional<Suspicion> suspicion;

    /// Null for one that was inherited from a parent.
    QpShadow* find(std::uint32_t qpn) {
        const auto found = qps.find(qpn);
        return found != qps.end() ? &found->second : nullptr;
    }
};

inline Shadows& shadows() {
    static auto& all = *new Shadows;  // never destroyed: exit handlers use verbs
    return all;
}

}  // namespace softhca::provider::strict
