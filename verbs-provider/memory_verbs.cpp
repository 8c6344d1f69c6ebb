#include "verbs-provider/objects.hpp"

namespace softhca::provider {
namespace {

ibv_pd* alloc_pd(ibv_context* context) {
    return verb("ibv_alloc_pd", context,
                [](OpenDevice& device) { return device.pds.create(device.core).face(); });
}

int dealloc_pd(ibv_pd* pd) {
    return verb("ibv_dealloc_pd", pd->context, [&](OpenDevice& device) {
        Pd& domain = device.pds.require(Pd::of(pd));
        domain.core.require_unused("a QP, a memory region or an address handle");
        device.pds.destroy(domain);
    });
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, int access) {
    return verb("ibv_reg_mr", pd->context, [&](OpenDevice& device) {
        Mr& region =
            device.mrs.create(device.pds.require(Pd::of(pd)).core, address, length, iova, access);
        region.access = access;
        region.mr.lkey = region.core.local_key();
        region.mr.rkey = region.core.remote_key();
        return region.face();
    });
}

int dereg_mr(ibv_mr* mr) {
    return verb("ibv_dereg_mr", mr->context,
                [&](OpenDevice& device) { device.mrs.destroy(device.mrs.require(Mr::of(mr))); });
}

}  // namespace

void add_memory_verbs(library::Ops& ops) {
    ops.alloc_pd = alloc_pd;
    ops.dealloc_pd = dealloc_pd;
    ops.reg_mr = reg_mr;
    ops.dereg_mr = dereg_mr;
}

}  // namespace softhca::provider
