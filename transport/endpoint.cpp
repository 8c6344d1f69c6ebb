#include "transport/endpoint.hpp"

#include "transport/rc/rc_endpoint.hpp"
#include "transport/ud/ud_endpoint.hpp"

namespace softhca::transport {

std::unique_ptr<Endpoint> Endpoint::create(const Attributes& attributes, SendQueue& queue,
                                           Host& host) {
    if (attributes.service == Service::ud)
        return std::make_unique<UdEndpoint>(attributes, queue, host);
    return std::make_unique<RcEndpoint>(attributes, queue, host);
}

}  // namespace softhca::transport
