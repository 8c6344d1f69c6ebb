#pragma once

#include <boost/container/static_vector.hpp>

#include <algorithm>
#include <cstdint>

#include "transport/attributes.hpp"
#include "transport/wire/psn.hpp"

namespace softhca::transport {

/// The end PSNs of the unanswered read and atomic requests. On a lossy path, one long read is split
/// into several requests that each fit the window.
///
/// A responder answers a duplicate read only if it lies within one request that it has executed,
/// and we cannot know which of our requests it has executed. So a retransmitted request may be cut
/// short, but must not cross the end of any request that was sent before. Soft-RoCE also forgets
/// all of a request that lies before its latest duplicate, so what follows a cut is not asked for
/// until all before the cut has arrived.
class OutstandingReads {
public:
    std::size_t size() const { return ends_.size(); }

    /// Whether the oldest request has been cut, so that nothing after it may go yet.
    bool is_cut() const { return !ends_.empty() && ends_.front().is_cut; }
    bool can_cut() const { return ends_.size() < ends_.capacity(); }

    /// The PSNs from `psn`, which has been asked for before, to the next end.
    std::uint32_t rest_of_request(Psn psn) const {
        const auto is_later = [psn](const End& end) {
            return classify(end.psn, psn) == Arrival::ahead;
        };
        return std::ranges::find_if(ends_, is_later)->psn.since(psn);
    }

    void add(Psn end) { ends_.push_back({end, false}); }
    void cut_oldest(Psn end) { ends_.insert(ends_.begin(), {end, true}); }

    /// This is called for each response, so `psn` never skips an end.
    void note_answered_before(Psn psn) {
        if (!ends_.empty() && ends_.front().psn == psn) ends_.erase(ends_.begin());
    }

private:
    struct End {
        Psn psn;
        bool is_cut;
    };

    boost::container::static_vector<End, 2 * max_rd_atomic_limit> ends_;  ///< in PSN order
};

}  // namespace softhca::transport
