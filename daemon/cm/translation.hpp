#pragma once

#include <optional>

#include "fabric/ipc/cm_protocol.hpp"
#include "transport/cm/agent.hpp"

// Converts between the clients' messages and those of the connection protocol.
namespace softhca::daemon::cm {

transport::cm::Req req_for(const fabric::cm::Connect& request);
transport::cm::SidrReq sidr_req_for(const fabric::cm::Connect& request);
transport::cm::Rep rep_for(const fabric::cm::ConnParam& params);
transport::cm::SidrRep sidr_rep_for(const fabric::cm::ConnParam& params);

/// Converts a REQ or a SIDR_REQ, and leaves the ids unset. Empty if it is not for rdma_cm.
std::optional<fabric::cm::ConnectRequest> request_from(std::uint64_t guid,
                                                       const transport::cm::Event& event);
/// Converts any other event, and leaves the id unset.
fabric::cm::CmEvent cm_event_from(const transport::cm::Event& event);

transport::cm::Record record_in(fabric::cm::SavedConnection saved);

}  // namespace softhca::daemon::cm
