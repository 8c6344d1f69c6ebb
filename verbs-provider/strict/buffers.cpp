#include "verbs-provider/strict/buffers.hpp"

#include <array>

#include "os/address_space.hpp"

namespace softhca::provider::strict {
namespace {

constexpr std::string_view keep_memory =
    "; keep a buffer mapped and registered until its work has completed, or its QP is destroyed, "
    "reset or in error";

/// Of what the adapter would send. Nothing if the program no longer has all of it.
std::optional<std::size_t> digest_of(const Piece& piece) {
    const std::shared_ptr<device::Pin> pin = piece.region->pin.lock();
    static std::array<std::uint8_t, 64 * 1024> copy;
    std::size_t digest = 0;
    for (std::uintptr_t at = piece.start; at < piece.end; at += copy.size()) {
        const auto part = std::span(copy).first(std::min(copy.size(), piece.end - at));
        const bool is_read = pin ? pin->read(at, part) == device::Pin::Outcome::done
                                 : os::copy_from_unchecked(part, at);
        if (!is_read) return std::nullopt;
        digest = digest * 31 + std::hash<std::string_view>{}(
                                   {reinterpret_cast<const char*>(part.data()), part.size()});
    }
    return digest;
}

bool is_unmapped(const Piece& piece) {
    const std::shared_ptr<device::Pin> pin = piece.region->pin.lock();
    return pin && pin->has_gone(piece);
}

bool touches(const Work& work, const Span& span) {
    return std::ranges::any_of(work.pieces, [&](const Span& own) { return own.overlaps(span); });
}

/// Whether outstanding work of this process lets the adapter write there.
bool is_destination(const Span& span) {
    const auto receives = [&](const Work& work) { return touches(work, span); };
    const auto fetches = [&](const Request& work) { return work.fetches && touches(work, span); };
    for (const auto& [number, qp] : shadows().qps) {
        if (std::ranges::any_of(qp.receives, receives) || std::ranges::any_of(qp.requests, fetches))
            return true;
    }
    return std::ranges::any_of(shadows().srqs, [&](const auto& entry) {
        return std::ranges::any_of(entry.second.receives, receives);
    });
}

/// Brings `psn_moved` up to date, for a QP through which a peer can write.
void look_for_writes(QpShadow& qp) {
    if (!shadows().is_writable || (qp.settings.qp_access_flags & device::remote_changes) == 0)
        return;
    const std::uint32_t psn = qp.core().query().rq_psn;
    if (std::exchange(qp.psn_seen, psn) != psn) qp.psn_moved = shadows().serial;
}

/// Whether both ends are in this process. Each then hears only what we have seen the other post.
bool are_joined(const QpShadow& one, const QpShadow& other) {
    return one.settings.dest_qp_num == other.qp->qp_num &&
           other.settings.dest_qp_num == one.qp->qp_num;
}

/// A peer's write may have changed the buffer, or have been the answer that the program waited for.
std::vector<std::uint32_t> possible_writers(const QpShadow& qp, const Request& request,
                                            const Span& span) {
    std::vector<std::uint32_t> qpns;
    for (auto& [number, other] : shadows().qps) {
        if (are_joined(qp, other) && !qp.written.overlaps(span)) continue;
        look_for_writes(other);
        if (other.psn_moved >= request.serial) qpns.push_back(number);
    }
    return qpns;
}

void require_unchanged(const QpShadow& qp, const Request& request, const Piece& piece) {
    const std::optional<std::size_t> digest = digest_of(piece);
    if (digest == piece.digest || (digest && is_destination(piece))) return;
    if (qp.core().query().qp_state == IBV_QPS_ERR) return;  // which an event may have told
    std::vector<std::uint32_t> writers = possible_writers(qp, request, piece);
    if (!writers.empty() && shadows().suspicion) return;

    Finding finding(*qp.qp, Span(piece), " of the request with wr_id ", request.id, " were ",
                    digest ? "changed" : "unmapped", " before its completion",
                    digest ? "; poll its completion or a later one before reusing the buffer, or "
                             "post it with IBV_SEND_INLINE"
                           : keep_memory);
    finding.at("posted", request.posting);
    if (writers.empty()) finding.report();
    shadows().suspicion = Suspicion{std::move(finding), std::move(writers)};
}

void require_intact(const QpShadow& qp, const Request& request) {
    for (const Piece& piece : request.pieces) {
        if (!piece.region->deregistration) {
            if (piece.digest) require_unchanged(qp, request, piece);
        } else if (qp.core().query().qp_state != IBV_QPS_ERR &&
                   possible_writers(qp, request, piece).empty()) {
            require_memory(*qp.qp, request, "request");
        }
    }
}

bool has_only_received(std::uint32_t qpn) {
    const QpShadow* qp = shadows().find(qpn);
    return qp != nullptr && qp->core().query().rq_psn == qp->psn_of_receives;
}

[[noreturn]] void report_unmapped(const ibv_context& context, const Work& work, const Span& span) {
    Finding(context, span, " are posted with wr_id ", work.id,
            ", but have been unmapped, discarded or freed",
            "; deregister memory before unmapping or freeing it, and post it no more")
        .report();
}

}  // namespace

void locate(Work& work, const ibv_context& context, std::span<const ibv_sge> list) {
    for (const ibv_sge& entry : list) {
        const auto found = shadows().regions.find({&context, entry.lkey});
        if (found == shadows().regions.end() || entry.length == 0) continue;
        const auto& [start, length, iova] = found->second->extent;
        const device::Grant grant{.iova = iova, .length = length, .start = start};
        if (!grant.covers(entry.addr, entry.length)) continue;
        const Span span{{grant.place_of(entry.addr), grant.place_of(entry.addr) + entry.length}};
        work.pieces.push_back({span, found->second});
        if (is_unmapped(work.pieces.back())) report_unmapped(context, work, span);
    }
}

void watch(QpShadow& qp, Request& request, const ibv_send_wr& posted) {
    look_for_writes(qp);
    request.serial = ++shadows().serial;
    shadows().watching.insert(qp.qp->qp_num);
    if (posted.opcode == IBV_WR_BIND_MW || posted.opcode == IBV_WR_LOCAL_INV ||
        static_cast<std::size_t>(posted.num_sge) > device::limits::scatter_entries) {
        return;
    }
    const std::span<const ibv_sge> list(posted.sg_list, posted.num_sge);
    if (posted.opcode == IBV_WR_RDMA_WRITE || posted.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        os::AddressRange target{posted.wr.rdma.remote_addr, posted.wr.rdma.remote_addr};
        for (const ibv_sge& entry : list) target.end += entry.length;
        qp.written = {qp.written | target};
    }
    if ((posted.send_flags & IBV_SEND_INLINE) != 0 && !request.fetches) {
        for (const ibv_sge& entry : list) {
            const Span span{{entry.addr, entry.addr + entry.length}};
            if (!os::is_accessible(span, false)) report_unmapped(*qp.qp->context, request, span);
        }
        return;
    }
    locate(request, *qp.qp->context, list);
    if (request.fetches) return;
    for (Piece& piece : request.pieces) piece.digest = digest_of(piece);
}

void release_oldest(QpShadow& qp, std::size_t count) {
    for (; qp.requests.size() - qp.watched < count; --qp.watched)
        require_intact(qp, qp.requests[qp.requests.size() - qp.watched]);
}

void release_all() {
    for (const std::uint32_t qpn : std::exchange(shadows().watching, {})) {
        if (QpShadow* qp = shadows().find(qpn)) release_oldest(*qp, qp->requests.size());
    }
}

void account_for_receive(QpShadow& qp, const ibv_wc& completion) {
    if (completion.opcode == IBV_WC_RECV && qp.settings.path_mtu != 0) {
        const std::uint32_t mtu = device::bytes_of(qp.settings.path_mtu);
        const std::uint32_t frames = std::max((completion.byte_len + mtu - 1) / mtu, 1U);
        qp.psn_of_receives = transport::Psn(qp.psn_of_receives + frames).value();
    }
    std::optional<Suspicion>& suspicion = shadows().suspicion;
    if (!suspicion) return;
    if (std::ranges::all_of(suspicion->qpns, has_only_received)) suspicion->finding.report();
    if (--suspicion->patience == 0) suspicion.reset();
}

void release_at_end(QpShadow& qp) {
    // Nothing tells of the last unsignalled requests, and tearing down in any order is common.
    for (; qp.watched > 0; --qp.watched) {
        const Request& request = qp.requests[qp.requests.size() - qp.watched];
        for (const Piece& piece : request.pieces) {
            if (request.is_signalled && piece.digest && !piece.region->deregistration)
                require_unchanged(qp, request, piece);
        }
    }
    shadows().watching.erase(qp.qp->qp_num);
    // Its PSN will be gone, and with it the evidence of writes.
    look_for_writes(qp);
    if (qp.psn_moved == 0) return;
    shadows().suspicion.reset();
    // Those with nothing left to watch leave the set, so that the next QP's end is quick.
    std::erase_if(shadows().watching, [&](std::uint32_t qpn) {
        QpShadow* other = shadows().find(qpn);
        if (other == nullptr) return true;
        const auto is_target = [&](const Work& work) { return touches(work, other->written); };
        if (!are_joined(qp, *other) || std::ranges::any_of(other->requests, is_target))
            other->watched = 0;
        return other->watched == 0;
    });
}

void require_memory(const ibv_qp& qp, const Work& work, std::string_view kind) {
    for (const Piece& piece : work.pieces) {
        const Stack& deregistration = piece.region->deregistration;
        if (!deregistration && !is_unmapped(piece)) continue;
        Finding(qp, Span(piece), " of the ", kind, " with wr_id ", work.id, " were ",
                deregistration ? "deregistered" : "unmapped", " before its completion", keep_memory)
            .at("posted", work.posting)
            .at("deregistered", deregistration)
            .report();
    }
}

}  // namespace softhca::provider::strict
