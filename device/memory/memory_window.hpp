#pragma once

#include <cstdint>
#include <string_view>

#include "device/memory/memory_region.hpp"
#include "os/spin_lock.hpp"
#include "transport/work.hpp"

namespace softhca::device {

/// Remote access to part of a region, given and taken away by work requests. That happens on the
/// data path, so the window has a lock of its own, which is held for as long as it is accessed.
class MemoryWindow : public Grant {
public:
    /// Names the QP that bound a window of type 2. Unlike a QP number, it is never used again.
    using Binder = std::uint64_t;

    MemoryWindow(ProtectionDomain& domain, ibv_mw_type type);
    MemoryWindow(const MemoryWindow&) = delete;
    ~MemoryWindow();

    os::SpinLock& lock() { return lock_; }
    std::uint32_t key() const { return key_; }

    // These return why they refuse, or nothing. `region` is null if the binding names none.
    std::string_view check_use(std::uint32_t key, Binder user) const;
    std::string_view bind(const transport::WindowBinding& binding, MemoryRegion* region,
                          Binder binder);
    std::string_view invalidate(std::uint32_t key, Binder user);

private:
    Use<ProtectionDomain> domain_;
    const ibv_mw_type type_;
    os::SpinLock lock_;
    std::uint32_t key_ = 0;
    Use<MemoryRegion> region_;
    Binder binder_ = 0;
};

}  // namespace softhca::device
