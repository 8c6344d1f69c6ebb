#pragma once

#include <cstdint>

#include "transport/design/congestion_control.hpp"
#include "transport/design/recovery.hpp"

namespace softhca::transport {

/// The congestion control and loss recovery that RC uses. The defaults are standard RC.
struct Design {
    const CongestionScheme* congestion = nullptr;  ///< null for none
    Arguments congestion_arguments;
    double line_rate = 100e9;  ///< in bits a second
    /// A QP sends no more than one CNP in this time.
    Duration notification_interval = std::chrono::microseconds(50);

    const RecoveryScheme* recovery = &recovery::go_back_n;
    Arguments recovery_arguments;
    std::uint32_t window = 0;  ///< in packets; 0 leaves the choice to the host

    bool is_standard() const {
        return congestion == nullptr && recovery->name == recovery::go_back_n.name;
    }
};

}  // namespace softhca::transport
