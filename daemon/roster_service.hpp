#pragma once

#include "daemon/adapters/adapters.hpp"
#include "daemon/core/server.hpp"

namespace softhca::fabric {

/// Tells `softhca map` and `softhca top` which adapters are in use.
class RosterService {
public:
    RosterService(Server& server, const Adapters& adapters);
};

}  // namespace softhca::fabric
