#pragma once

#include <span>

#include "device/object_lock.hpp"
#include "device/wait_facts.hpp"
#include "fabric/faults/rule.hpp"
#include "fabric/telemetry/counters.hpp"
#include "transport/time.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// A QP as the engine sees it. The engine calls it from any thread, and from several at once.
class PacketHandler {
public:
    /// Receives valid frames that are addressed to it. Returns how many it has dropped as strays.
    virtual std::size_t receive(std::span<const transport::Frame> frames)
        REQUIRES_SHARED(the_object_lock) = 0;
    /// The QP was waiting for room on a link, and its turn to transmit has come.
    virtual void take_turn() REQUIRES_SHARED(the_object_lock) = 0;
    /// The timer that was set for `deadline` has expired. Between these two calls, the engine
    /// delivers all frames that have arrived.
    virtual void prepare_tick(transport::Time /*deadline*/) REQUIRES_SHARED(the_object_lock) {}
    virtual void tick(transport::Time /*deadline*/) REQUIRES_SHARED(the_object_lock) {}
    /// Where its frames are counted. If this is null, they are counted with the port's.
    virtual fabric::Counters* counters() { return nullptr; }
    /// The subnet or the faults have changed, and these one-shot faults are due now.
    virtual void apply_config(std::span<const fabric::Rule> /*one_shots*/)
        REQUIRES(the_object_lock) {}
    /// Makes the memory accesses that --chaos has deferred, and sends the answers to them.
    virtual void finish_accesses() REQUIRES_SHARED(the_object_lock) {}
    /// The same, and starts the requests that wait.
    virtual void finish_deferred_work() REQUIRES_SHARED(the_object_lock) {}
    virtual void add_facts(Facts& /*facts*/) REQUIRES(the_object_lock) {}
    /// In a forked child: the engine is about to be destroyed, and must not be called again.
    virtual void abandon() REQUIRES(the_object_lock) {}

protected:
    ~PacketHandler() = default;
};

}  // namespace softhca::device
