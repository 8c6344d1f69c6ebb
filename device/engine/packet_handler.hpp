#pragma once

#include <cstddef>
#include <span>

#include "fabric/faults/rule.hpp"
#include "fabric/telemetry/counters.hpp"
#include "transport/time.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// Whatever answers to a QP number. The engine calls it from any thread, and from several at once.
class Station {
public:
    /// Takes sound frames addressed to it. Returns how many were strays, which it has dropped.
    virtual std::size_t receive(std::span<const transport::Frame> frames) = 0;
    /// It was waiting for a link, and its turn has come.
    virtual void take_turn() = 0;
    /// The time that it asked for has come. The engine delivers all that has arrived between these
    /// two calls.
    virtual void prepare_tick(transport::Time /*asked*/) {}
    virtual void tick(transport::Time /*asked*/) {}
    /// Where its frames are counted, if not with the port's.
    virtual Counters* counters() { return nullptr; }
    /// The subnet or the faults have changed, and these momentary ones strike now. No other thread
    /// is in the engine.
    virtual void review(std::span<const Rule> /*blows*/) {}
    /// The engine is going away in a forked child, and must not be called again.
    virtual void abandon() {}

protected:
    ~Station() = default;
};

}  // namespace softhca::device
