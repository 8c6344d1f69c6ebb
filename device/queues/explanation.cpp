#include "device/queues/explanation.hpp"

#include "device/queues/translation.hpp"
#include "os/text.hpp"

namespace softhca::device {
namespace {

/// Empty if the peer looks ready for what the requester sends.
std::string why_silent(const QpRecord& own, const QpRecord& peer) {
    if (peer.state < IBV_QPS_RTR || peer.state == IBV_QPS_ERR) {
        return os::text("is in ", name_of(peer.state));
    }
    if (peer.peer_qpn != own.qpn) return os::text("is connected to QP ", os::Hex{peer.peer_qpn});
    if (peer.address != own.peer_address) {
        return os::text("is at ", peer.address, ", not at ", own.peer_address);
    }
    if (peer.peer_address != own.address) {
        return os::text("expects frames from ", peer.peer_address, ", not from ", own.address);
    }
    if (peer.first_receive_psn != own.first_send_psn) {
        return os::text("has rq_psn ", os::Hex{peer.first_receive_psn}, ", but sq_psn here is ",
                        os::Hex{own.first_send_psn});
    }
    if (peer.counters[Counter::bad_pkey] != 0)
        return "drops frames for their P_Key: it is in another partition, or both are limited "
               "members";
    const std::uint64_t hits = peer.counters[Counter::injected_faults];
    return hits != 0 ? os::text("has had ", hits, " frames hit by faults") : "";
}

}  // namespace

std::string spell_out(const transport::Failure& failure) {
    std::string text(failure.reason);
    for (const std::uint64_t value : failure.values) {
        if (const std::size_t gap = text.find("{}"); gap != std::string::npos) {
            text.replace(gap, 2, std::to_string(value));
        }
    }
    return text;
}

std::string explain_missing_srq(const Membership& fabric, std::uint32_t number) {
    if (fabric.owner_of(number) == fabric.id()) return {};
    const std::optional<ProcessRecord> process = fabric.process_of(number);
    if (!process) return {};
    return os::text(": that number belongs to process ", process->pid,
                    ", and softhca delivers only to SRQs of the receive QP's own process; "
                    "give each process its own receive QP");
}

std::string peers_part(const Membership& fabric, const QpRecord& requester,
                       transport::Status status, bool is_beyond_port) {
    using enum transport::Status;
    const std::uint32_t qpn = requester.peer_qpn;
    const std::string name = os::text("the peer, QP ", os::Hex{qpn});
    if (status == remote_access_error || status == remote_invalid_request ||
        status == remote_operation_error) {
        const std::string why = fabric.refusals().take(qpn, requester.qpn);
        return why.empty() ? "" : os::text(name, ", says: ", why);
    }
    if (status != retry_exceeded) return {};

    const std::optional<QpRecord> peer = fabric.look_up(qpn);
    const std::optional<ProcessRecord> process = fabric.process_of(qpn);
    const bool is_in_fabric = !is_beyond_port || (peer && peer->address == requester.peer_address);
    std::string known;
    if (is_in_fabric && !fabric.process_of(requester.qpn)) {
        known = "this process cannot open files, and a new peer takes some; raise `ulimit -n`";
    } else if (is_in_fabric && (!peer || !process)) {
        known = os::text(name, ", does not exist: it was destroyed, or its process has ended");
    } else if (const std::string why = is_in_fabric ? why_silent(requester, *peer) : "";
               !why.empty()) {
        known = os::text(name, " of process ", process->pid, ", ", why);
    }
    if (const std::uint64_t hits = requester.counters[Counter::injected_faults]) {
        known +=
            os::text(known.empty() ? "" : "; ", "faults have hit ", hits, " of this QP's frames");
    }
    return known;
}

}  // namespace softhca::device
