#pragma once

#include "transport/time.hpp"

namespace softhca::device {

/// Where a process's engine and its verbs objects get the time. It is the system's monotonic
/// clock, unless a test hands in a variable that it advances itself.
class Clock {
public:
    Clock() = default;
    explicit Clock(const transport::Time* manual) : manual_(manual) {}

    transport::Time now() const { return is_manual() ? *manual_ : transport::Time::clock::now(); }
    /// No thread can sleep on a manual clock, so an engine that has one is stepped by its owner.
    bool is_manual() const { return manual_ != nullptr; }

private:
    const transport::Time* manual_ = nullptr;
};

}  // namespace softhca::device
