#include "transport/factory/make_endpoint.hpp"

#include "transport/design/designed_endpoint.hpp"
#include "transport/rc/rc_endpoint.hpp"
#include "transport/uc/uc_endpoint.hpp"
#include "transport/ud/ud_endpoint.hpp"

namespace softhca::transport {

std::unique_ptr<Endpoint> make_endpoint(const Attributes& attributes, SendQueue& queue,
                                        Host& host) {
    switch (attributes.service) {
    case Service::ud: return std::make_unique<UdEndpoint>(attributes, queue, host);
    case Service::uc: return std::make_unique<UcEndpoint>(attributes, queue, host);
    default: break;
    }
    if (attributes.design != nullptr && !attributes.design->is_standard()) {
        return std::make_unique<DesignedEndpoint>(attributes, queue, host);
    }
    return std::make_unique<RcEndpoint>(attributes, queue, host);
}

}  // namespace softhca::transport
