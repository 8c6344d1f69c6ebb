#pragma once

#include <memory>
#include <memory_resource>

#include "device/context/context.hpp"
#include "device/context/resource_charge.hpp"
#include "device/context/use_count.hpp"

namespace softhca::device {

/// The program's promise that only one thread at a time uses some objects. softhca takes its locks
/// all the same, since they are cheap.
class ThreadDomain : public UseCounted {};

/// A PD, or a parent domain, which stands for a PD and may bring the program's own allocator for
/// queues.
class ProtectionDomain : public UseCounted {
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

    /// The PD that keys belong to: this one, or the one that this parent domain stands for.
    const ProtectionDomain* protection() const { return base_ ? base_.get() : this; }
    /// Where the queues of objects in `domain`, which may be null, get their memory.
    friend std::pmr::memory_resource* queue_memory_of(const ProtectionDomain* domain) {
        return domain != nullptr && domain->queue_memory_ ? domain->queue_memory_.get()
                                                          : std::pmr::new_delete_resource();
    }

private:
    Context& context_;
    Use<ProtectionDomain> base_;
    Use<ThreadDomain> threads_;
    std::unique_ptr<std::pmr::memory_resource> queue_memory_;
    ResourceCharge charge_{context_, {.pds = 1}};
};

}  // namespace softhca::device
