#pragma once

#include "fabric/telemetry/stats_segment.hpp"

namespace softhca::device {

class Context;

/// An object's part in what its process holds on an adapter, published for as long as it lives.
/// The caller holds no lock.
class Holding {
public:
    Holding(Context& context, const Holdings& part) : context_(context) { change(part); }
    Holding(const Holding&) = delete;
    ~Holding() { change({}); }

    void change(const Holdings& part);

private:
    Context& context_;
    Holdings part_;
};

}  // namespace softhca::device
