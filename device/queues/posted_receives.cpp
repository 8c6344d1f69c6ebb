#include "device/queues/posted_receives.hpp"

#include <cerrno>

namespace softhca::device {

int Receives::post_list(ibv_recv_wr* list, ibv_recv_wr** bad, std::string_view label) {
    for (; list != nullptr; list = list->next) {
        if (size() >= depth_) {
            *bad = list;
            return refuse_request(ENOMEM, label, "the receive queue is full");
        }
        if (static_cast<std::uint32_t>(list->num_sge) > max_ranges_) {
            *bad = list;
            return refuse_request(EINVAL, label, "num_sge is ", list->num_sge,
                                  ", and max_recv_sge ", max_ranges_);
        }
        post(list->wr_id, RangesOf(list->sg_list, list->num_sge));
    }
    return 0;
}

}  // namespace softhca::device
