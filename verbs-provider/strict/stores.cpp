#include "verbs-provider/strict/stores.hpp"

namespace softhca::provider::strict {
namespace {

void report_store(const TrackedQp& qp, const WorkRequest& work, std::string_view kind,
                  const Store& store) {
    Finding(Check::receive_buffer, *qp.qp, "the program changed ", store.range, " while the ", kind,
            " with wr_id ", work.id,
            " was outstanding, and the adapter has written over that; leave a buffer alone from "
            "its post until its completion")
        .at("posted", work.posting)
        .report();
}

/// Programs post a receive, prepare its buffer, and only then let the peer send. One that watches
/// the buffer clears it, or sets a flag to some other value.
bool may_be_preparation(const TrackedQp& qp, const WorkRequest& receive, const Store& store) {
    if (qp.connected > receive.serial || store.fill == 0) return true;
    const bool is_flag_or_fill = store.range.size() <= sizeof(std::uint64_t) || store.fill;
    return is_flag_or_fill && qp.last_request > receive.serial;
}

}  // namespace

void require_no_store(const TrackedQp& qp, const SendRequest& request) {
    for (const Buffer& buffer : request.buffers) {
        if (const std::optional<Store> store = buffer.use->store())
            report_store(qp, request, "request", *store);
    }
}

void require_no_store(const TrackedQp& qp, const WorkRequest& receive, std::uint32_t length) {
    std::size_t rest = length;
    for (const Buffer& buffer : receive.buffers) {
        const os::AddressRange filled{buffer.start, buffer.start + std::min(rest, buffer.size())};
        rest -= filled.size();
        const std::optional<Store> store = buffer.use->store();
        if (store && store->range.overlaps(filled) && !may_be_preparation(qp, receive, *store))
            report_store(qp, receive, "receive", *store);
    }
}

}  // namespace softhca::provider::strict
