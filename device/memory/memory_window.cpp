#include "device/memory/memory_window.hpp"

#include <mutex>

#include "fabric/config/limits.hpp"

namespace softhca::device {
namespace {

constexpr std::uint32_t chosen_key_bits = 0xff;

std::string_view check_binding(const Grant& window, const MemoryRegion* region,
                               std::uint64_t address) {
    if (region == nullptr) return "its region is not registered";
    if (region->protection != window.protection) return "its region belongs to another PD";
    if (!region->allows(IBV_ACCESS_MW_BIND)) return "its region lacks IBV_ACCESS_MW_BIND";
    if (!region->covers(address, window.length)) return "it would leave its region";
    if ((window.access & remote_changes) != 0 && !region->allows(IBV_ACCESS_LOCAL_WRITE)) {
        return "write and atomic access need a region with IBV_ACCESS_LOCAL_WRITE";
    }
    if (!window.keeps_alignment())
        return "for atomics, a zero-based window must start at a multiple of 8";
    return {};
}

}  // namespace

MemoryWindow::MemoryWindow(ProtectionDomain& domain, ibv_mw_type type)
    : Grant{domain.protection()}, domain_(&domain), type_(type) {
    limits::require("the window's type", type, IBV_MW_TYPE_1, IBV_MW_TYPE_2);
    Context& context = domain.context();
    const std::lock_guard lock(context.tables());
    context.keys().reserve(1);
    key_ = context.keys().insert(KeyTable::Kind::window, *this);
}

MemoryWindow::~MemoryWindow() {
    const std::lock_guard lock(domain_->context().tables());
    domain_->context().keys().erase(key_);
}

std::string_view MemoryWindow::check_use(std::uint32_t key, Binder user) const {
    if (!region_) return "it is not bound";
    if (key != key_) return "it has been bound with another key since";
    if (type_ == IBV_MW_TYPE_2 && user != binder_) return "it was bound through another QP";
    return {};
}

std::string_view MemoryWindow::bind(const transport::WindowBinding& binding, MemoryRegion* region,
                                    Binder binder) {
    const bool is_zero_based = (binding.access & IBV_ACCESS_ZERO_BASED) != 0;
    if (binding.is_posted != (type_ == IBV_MW_TYPE_2)) {
        return "type 1 is bound by ibv_bind_mw, and type 2 by a posted request";
    }
    if (type_ == IBV_MW_TYPE_1 && is_zero_based) return "type 1 cannot be zero-based";
    if (type_ == IBV_MW_TYPE_2 && region_) return "it is still bound; invalidate it first";
    if (type_ == IBV_MW_TYPE_2 && binding.length == 0) return "type 2 cannot have length 0";

    Grant grant{protection, is_zero_based ? 0 : binding.address, binding.length, 0, binding.access};
    if (binding.length == 0) {
        region = nullptr;
    } else {
        if (region != nullptr) grant.start = region->place_of(binding.address);
        if (const auto why = check_binding(grant, region, binding.address); !why.empty())
            return why;
        grant.backing = region->backing;
        grant.pin = region->pin;
    }
    static_cast<Grant&>(*this) = grant;
    key_ = (key_ & ~chosen_key_bits) | (binding.new_key & chosen_key_bits);
    region_ = Use(region);
    binder_ = binder;
    return {};
}

std::string_view MemoryWindow::invalidate(std::uint32_t key, Binder user) {
    if (type_ == IBV_MW_TYPE_1) return "type 1 cannot be invalidated";
    if (const auto why = check_use(key, user); !why.empty() && (region_ || key != key_)) return why;
    region_ = Use<MemoryRegion>();
    return {};
}

}  // namespace softhca::device
