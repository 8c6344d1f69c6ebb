#pragma once

#include <fcntl.h>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

inline ibv_xrcd* open_xrcd(const Device& device, int file = -1, int flags = O_CREAT) {
    ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
    return ibv_open_xrcd(device.context.get(), &wanted);
}

/// An XRC SRQ with a PD, a CQ and a buffer of its own, and one receive posted.
struct XrcTarget {
    XrcTarget(const Device& device, ibv_xrcd* domain)
        : pd(own(ibv_alloc_pd(device.context.get()))),
          cq(device.create_cq(4)),
          buffer(pd.get(), 3000) {
        ibv_srq_init_attr_ex shape{.attr = {4, 1, 0},
                                   .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                   .srq_type = IBV_SRQT_XRC,
                                   .pd = pd.get(),
                                   .xrcd = domain,
                                   .cq = cq.get()};
        srq = own(ibv_create_srq_ex(device.context.get(), &shape));
        must(ibv_get_srq_num(srq.get(), &number), "ibv_get_srq_num");
        must(try_receive(srq.get(), {buffer.all()}), "ibv_post_srq_recv");
    }

    Handle<ibv_pd> pd;
    Handle<ibv_cq> cq;
    Buffer buffer;
    Handle<ibv_srq> srq;
    std::uint32_t number = 0;
};

}  // namespace softhca::tests
