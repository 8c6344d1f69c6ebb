#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <memory_resource>

#include "device/context/context.hpp"
#include "device/context/use_count.hpp"
#include "device/holding.hpp"

namespace softhca::device {

/// A promise that one thread at a time uses some objects. Our locks are cheap enough to stay.
class ThreadDomain : public Usable {};

/// A PD, or a parent domain: another name for a PD that may bring the memory for queues.
class ProtectionDomain : public Usable {
public:
    explicit ProtectionDomain(Context& context) : context_(context) {}
    ProtectionDomain(ProtectionDomain& base, ThreadDomain* threads,
                     std::unique_ptr<std::pmr::memory_resource> queue_memory)
        : context_(base.context_),
          base_(&base),
          threads_(threads),
          queue_memory_(std::move(queue_memory)) {}

    Context& context() const { return context_; }
    bool is_parent_domain() const { return static_cast<bool>(base_); }

    /// Equal for domains in which the same keys work.
    const ProtectionDomain* protection() const { return base_ ? base_.get() : this; }
    std::pmr::memory_resource* queue_memory() const {
        return queue_memory_ ? queue_memory_.get() : std::pmr::new_delete_resource();
    }

private:
    Context& context_;
    Use<ProtectionDomain> base_;
    Use<ThreadDomain> threads_;
    std::unique_ptr<std::pmr::memory_resource> queue_memory_;
    Holding holding_{context_, {.pds = 1}};
};

}  // namespace softhca::device
