#pragma once

#include <memory>

#include "transport/endpoint.hpp"

namespace softhca::transport {

/// Makes the endpoint for the service and the design that `attributes` name. All three arguments
/// must outlive it. The caller may change the attributes between calls to the endpoint.
std::unique_ptr<Endpoint> make_endpoint(const Attributes& attributes, SendQueue& queue, Host& host);

}  // namespace softhca::transport
