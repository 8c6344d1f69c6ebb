#include "device/queues/explanation.hpp"

#include "os/text.hpp"

namespace softhca::device {

std::string reason_of(const transport::Failure& failure) {
    std::string text(failure.reason);
    for (const std::uint64_t value : failure.values) {
        if (const std::size_t gap = text.find("{}"); gap != std::string::npos) {
            text.replace(gap, 2, std::to_string(value));
        }
    }
    return text;
}

bool has_peer_in(const fabric::Membership& fabric, const fabric::QpRecord& qp,
                 bool is_beyond_port) {
    if (!is_beyond_port) return true;
    const std::optional<fabric::QpRecord> peer = fabric.look_up(qp.peer_qpn);
    return peer && peer->address == qp.peer_address;
}

std::string explain_own_number(const fabric::QpRecord& qp) {
    const bool psns_differ = qp.first_send_psn != qp.first_receive_psn;
    return os::text("dest_qp_num is this QP's own number, so it sends to itself",
                    psns_differ ? ", and its sq_psn is not its rq_psn" : "");
}

std::string explain_foreign_number(const fabric::Membership& fabric, std::uint32_t qpn) {
    return os::text("this fabric has no QP ", os::Hex{qpn}, ", and has not given out that number",
                    advice_on_fabrics(fabric.folder().path()));
}

std::string advice_on_fabrics(const std::filesystem::path& folder) {
    return os::text("; if the peer is on another fabric than ", folder.native(),
                    ", give both the same --fabric, or start both under one `softhca test`");
}

std::string why_port_is_down(const fabric::Adapter& adapter, bool is_by_fault) {
    constexpr std::string_view then = ", and connect anew after IBV_EVENT_PORT_ACTIVE";
    if (is_by_fault)
        return os::text("the local port is down, by a port-down fault; end the fault", then);
    if (adapter.is_infiniband())
        return os::text("the local port is not Active; enable it or run a subnet manager", then);
    return os::text("the local port is down, as the link of ", adapter.gids[1],
                    " is; bring that up", then);
}

}  // namespace softhca::device
