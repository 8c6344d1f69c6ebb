#include "device/queues/receives.hpp"

#include <cerrno>

#include "os/log.hpp"
#include "os/text.hpp"

namespace softhca::device {

int refuse_request(int code, std::string_view queue, std::string_view why) {
    // Programs post until the queue is full on purpose.
    (code == ENOMEM ? os::note : os::warn)(os::text(queue, " refuses a request: ", why));
    return code;
}

int Receives::post_list(ibv_recv_wr* list, ibv_recv_wr** bad, std::string_view label) {
    for (; list != nullptr; list = list->next) {
        if (size() >= depth_) {
            *bad = list;
            return refuse_request(ENOMEM, label, "the receive queue is full");
        }
        if (static_cast<std::uint32_t>(list->num_sge) > max_ranges_) {
            *bad = list;
            return refuse_request(
                EINVAL, label,
                os::text("num_sge is ", list->num_sge, ", and max_recv_sge ", max_ranges_));
        }
        post(list->wr_id, RangesOf(list->sg_list, list->num_sge));
    }
    return 0;
}

}  // namespace softhca::device
