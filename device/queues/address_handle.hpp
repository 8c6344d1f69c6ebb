#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "device/memory/domains.hpp"
#include "device/queues/path.hpp"
#include "transport/work.hpp"

namespace softhca::device {

/// An address handle. It derives from ibv_ah, since work requests point straight at that.
class AddressHandle : public ibv_ah {
public:
    AddressHandle(ProtectionDomain& domain, const ibv_ah_attr& vector)
        : ibv_ah{}, domain_(&domain) {
        const SharedObjectLock lock(domain.context().object_lock());
        header_ = resolve_path(domain.context(), vector);
    }

    /// The destination of a datagram. Empty unless the request has an address handle of the
    /// sender's PD.
    static std::optional<transport::UdDestination> destination_of(const ibv_send_wr& request,
                                                                  const ProtectionDomain& domain,
                                                                  std::uint32_t own_qpn)
        REQUIRES_SHARED(the_object_lock) {
        const auto* address = static_cast<const AddressHandle*>(request.wr.ud.ah);
        if (address == nullptr || address->domain_->protection() != domain.protection())
            return std::nullopt;
        transport::UdDestination destination{address->header_,
                                             request.wr.ud.remote_qpn & transport::multicast_qp,
                                             request.wr.ud.remote_qkey};
        complete_path(domain.context(), destination.header, own_qpn, destination.qp);
        return destination;
    }

private:
    Use<ProtectionDomain> domain_;
    transport::NetworkHeader header_;
};

}  // namespace softhca::device
