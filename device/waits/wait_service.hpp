#pragma once

#include <functional>
#include <map>

#include "device/object_lock.hpp"
#include "device/wait_facts.hpp"
#include "fabric/membership.hpp"
#include "os/poller.hpp"

namespace softhca::device {

/// Answers those who ask what this process waits for: see fabric/telemetry/wait_protocol.hpp. It
/// runs on the progress thread, and costs nothing until someone asks.
class WaitService {
public:
    /// `gather` is called with the object lock held exclusively.
    WaitService(const fabric::Membership& membership, ObjectLock& object_lock, os::Poller& poller,
                std::function<Facts()> gather);

    /// Returns false if the descriptor is not one of its own.
    bool handle(int descriptor) EXCLUDES(the_object_lock);

private:
    struct Inquiry {
        os::Descriptor socket;
        Facts before;
    };

    void begin_inquiry() EXCLUDES(the_object_lock);
    void answer(int descriptor) EXCLUDES(the_object_lock);

    const fabric::Membership& membership_;
    ObjectLock& object_lock_;
    os::Poller& poller_;
    std::function<Facts()> gather_;
    os::Descriptor listener_;
    /// By descriptor. It changes under the object lock, so that a fork finds it whole.
    std::map<int, Inquiry> inquiries_;
};

}  // namespace softhca::device
