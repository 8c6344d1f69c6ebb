#include "device/memory_region.hpp"

#include <mutex>

#include "os/address_space.hpp"
#include "os/error.hpp"

namespace softhca::device {
namespace {

void check_grant(const Grant& grant) {
    constexpr unsigned remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr unsigned supported = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                   remote_changes | IBV_ACCESS_HUGETLB |
                                   IBV_ACCESS_RELAXED_ORDERING;
    if (const unsigned rest = grant.access & ~supported) {
        throw os::Error(EOPNOTSUPP, "the access flags ", os::Hex{rest}, " are not supported");
    }
    const bool is_writable = (grant.access & IBV_ACCESS_LOCAL_WRITE) != 0;
    if ((grant.access & remote_changes) != 0 && !is_writable) {
        throw os::Error(EINVAL, "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
    }
    if (grant.length > 0 && grant.iova + (grant.length - 1) < grant.iova) {
        throw os::Error(EINVAL, "the region's addresses wrap around");
    }
    if ((grant.access & IBV_ACCESS_REMOTE_ATOMIC) != 0 && (grant.iova - grant.start) % 8 != 0) {
        throw os::Error(EINVAL, "for atomics, iova and address must be alike in their low 3 bits");
    }
    if (!os::is_accessible(grant.start, grant.length, is_writable)) {
        throw os::Error(EFAULT, "the ", grant.length, " bytes at ", os::Hex{grant.start},
                        " are not all mapped and ", is_writable ? "writable" : "readable");
    }
}

}  // namespace

MemoryRegion::MemoryRegion(ProtectionDomain& domain, void* start, std::size_t length,
                           std::uint64_t iova, unsigned access)
    : domain_(&domain),
      grant_{&domain, iova, length, reinterpret_cast<std::uintptr_t>(start), access} {
    check_grant(grant_);
    Context& context = domain.context();
    const std::lock_guard lock(context.tables());
    context.keys().reserve(2);
    local_key_ = context.keys().insert(KeyTable::Kind::local, grant_);
    remote_key_ = context.keys().insert(KeyTable::Kind::remote, grant_);
}

MemoryRegion::~MemoryRegion() {
    Context& context = domain_->context();
    const std::lock_guard lock(context.tables());
    context.keys().erase(local_key_);
    context.keys().erase(remote_key_);
}

}  // namespace softhca::device
