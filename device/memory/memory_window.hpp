#pragma once

#include <cstdint>
#include <string_view>

#include "device/memory/memory_region.hpp"
#include "os/spin_lock.hpp"
#include "transport/work.hpp"

namespace softhca::device {

/// A memory window: remote access to part of a region, which work requests bind and invalidate.
class MemoryWindow : public MemoryKey {
public:
    /// Names the QP that bound a window of type 2. Unlike a QP number, it is never used again.
    using Binder = std::uint64_t;

    MemoryWindow(ProtectionDomain& domain, ibv_mw_type type);
    MemoryWindow(const MemoryWindow&) = delete;
    ~MemoryWindow() { domain_->context().keys().erase({&entry_, 1}); }

    const ProtectionDomain& domain() const { return *domain_; }
    /// The rkey before the first bind.
    std::uint32_t key() const { return entry_.key; }

    // These return why they refuse, or nothing. `region` is null if the binding names none.
    std::string_view check_use(std::uint32_t key, Binder user) const REQUIRES(lock);
    std::string_view bind(const transport::WindowBinding& binding, MemoryRegion* region,
                          Binder binder) EXCLUDES(lock);
    std::string_view invalidate(std::uint32_t key, Binder user) EXCLUDES(lock);

    /// Binds happen on the data path, so each access holds this. It also guards the MemoryKey.
    os::SpinLock lock;

private:
    Use<ProtectionDomain> domain_;
    const ibv_mw_type type_;
    KeyTable::Entry entry_{0, KeyTable::Kind::window, this};
    /// The entry's key, with the low bits that the latest bind has chosen.
    std::uint32_t key_ GUARDED_BY(lock) = 0;
    Use<MemoryRegion> region_ GUARDED_BY(lock);
    Binder binder_ GUARDED_BY(lock) = 0;
};

}  // namespace softhca::device
