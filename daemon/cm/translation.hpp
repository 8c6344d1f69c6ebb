#pragma once

#include <optional>

#include "fabric/ipc/cm_protocol.hpp"
#include "transport/cm/agent.hpp"

// Between what clients say and the messages of the connection protocol.
namespace softhca::fabric::cm {

transport::cm::Req req_for(const device::cm::Connect& request);
transport::cm::SidrReq sidr_req_for(const device::cm::Connect& request);
transport::cm::Rep rep_for(const device::cm::Offer& offer);
transport::cm::SidrRep sidr_rep_for(const device::cm::Offer& offer);

/// From a REQ or SIDR_REQ, less the ids. Empty if it is not for rdma_cm.
std::optional<device::cm::Request> request_from(std::uint64_t guid,
                                                const transport::cm::Event& event);
/// From any other event, less the id.
device::cm::Notice notice_from(const transport::cm::Event& event);

device::cm::Keepsake keepsake_of(const transport::cm::Record& record);
transport::cm::Record record_in(device::cm::Keepsake keepsake);

}  // namespace softhca::fabric::cm
