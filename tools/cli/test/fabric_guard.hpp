#pragma once

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Takes a test's fabric down and removes its log, on destruction or else when this process is
/// killed. A private fabric goes by itself once unused, but a test may leave a `softhca up` behind.
class FabricGuard {
public:
    explicit FabricGuard(const fabric::Settings& settings);
    FabricGuard(const FabricGuard&) = delete;
    FabricGuard& operator=(const FabricGuard&) = delete;
    ~FabricGuard();

private:
    const fabric::Settings& settings_;
};

}  // namespace softhca::cli
