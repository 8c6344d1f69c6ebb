#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace softhca::fabric {

/// One thing that a process waits for, or that it has left undone while it waits.
struct Wait {
    /// The likelier a kind is to be the cause of a hang, the earlier it comes.
    enum class Kind : std::uint8_t {
        stopped,                  ///< by a signal or a debugger
        mutex,                    ///< a thread stays blocked on one
        event_unacknowledged,     ///< a destroy waits for a CQ's or an asynchronous event
        cm_event_unacknowledged,  ///< likewise, for an rdma_cm event
        cq_overrun,
        cq_armed_late,  ///< the CQ is armed, and has completions that came before that
        cq_not_armed,   ///< it has completions, and nobody polls it
        cq_event_unread,
        qp_error,  ///< a QP is in error, and the process still waits on its CQ
        peer_gone,
        peer_in_error,
        peer_has_no_receive,
        send_unanswered,
        cm_event_unread,
        no_work,   ///< it waits on an empty CQ, whose QPs have no work outstanding
        message,   ///< it waits on an empty CQ, with receives posted for a healthy peer
        cm_event,  ///< a connection is being made, or a thread waits for an rdma_cm event
        // The rest are no waits for RDMA work.
        connection,  ///< it listens
        async_event_unread,
        busy,  ///< messages still pass
        child,
        other,  ///< it waits for something else, such as a socket
    };

    Kind kind{};
    std::string text;  ///< a statement, with the numbers of the objects

    /// Whether it is more than listening, or waiting for something other than RDMA.
    bool is_on_rdma() const { return kind < Kind::connection; }

    friend auto operator<=>(const Wait&, const Wait&) = default;
};

std::string encode_waits(std::span<const Wait> waits);
/// Reads to the end of `bytes`.
std::vector<Wait> decode_waits(std::istream& bytes);

/// The name that JSON output gives the kind.
constexpr std::string_view name_of(Wait::Kind kind) {
    switch (kind) {
    case Wait::Kind::stopped: return "stopped";
    case Wait::Kind::mutex: return "mutex";
    case Wait::Kind::event_unacknowledged: return "event-unacknowledged";
    case Wait::Kind::cm_event_unacknowledged: return "cm-event-unacknowledged";
    case Wait::Kind::cq_overrun: return "cq-overrun";
    case Wait::Kind::cq_armed_late: return "cq-armed-late";
    case Wait::Kind::cq_not_armed: return "cq-not-armed";
    case Wait::Kind::cq_event_unread: return "cq-event-unread";
    case Wait::Kind::qp_error: return "qp-error";
    case Wait::Kind::peer_gone: return "peer-gone";
    case Wait::Kind::peer_in_error: return "peer-in-error";
    case Wait::Kind::peer_has_no_receive: return "peer-has-no-receive";
    case Wait::Kind::send_unanswered: return "send-unanswered";
    case Wait::Kind::async_event_unread: return "async-event-unread";
    case Wait::Kind::cm_event_unread: return "cm-event-unread";
    case Wait::Kind::no_work: return "no-work";
    case Wait::Kind::cm_event: return "cm-event";
    case Wait::Kind::message: return "message";
    case Wait::Kind::connection: return "connection";
    case Wait::Kind::busy: return "busy";
    case Wait::Kind::child: return "child";
    case Wait::Kind::other: break;
    }
    return "other";
}

}  // namespace softhca::fabric
