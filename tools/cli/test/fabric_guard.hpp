#pragma once

#include "fabric/config/settings.hpp"

namespace softhca::cli {

/// Takes a test's fabric down and removes its log, on destruction or else when this process is
/// killed. A private fabric goes by itself once unused, but a test may leave a `softhca up` behind.
class Disposal {
public:
    explicit Disposal(const device::Settings& settings);
    Disposal(const Disposal&) = delete;
    Disposal& operator=(const Disposal&) = delete;
    ~Disposal();

private:
    const device::Settings& settings_;
};

}  // namespace softhca::cli
