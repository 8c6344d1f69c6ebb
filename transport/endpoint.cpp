#include "transport/endpoint.hpp"

#include "transport/rc/rc_endpoint.hpp"

namespace softhca::transport {

std::unique_ptr<Endpoint> Endpoint::create(const Attributes& attributes, SendQueue& queue,
                                           Host& host) {
    return std::make_unique<RcEndpoint>(attributes, queue, host);
}

}  // namespace softhca::transport
