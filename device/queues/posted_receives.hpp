#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory_resource>
#include <string>
#include <string_view>

#include "os/log.hpp"
#include "os/text.hpp"
#include "transport/receive_queue.hpp"

namespace softhca::device {

/// A scatter/gather list, seen in the transport's form.
class SgeList {
public:
    struct Iterator {
        const ibv_sge* entry;

        transport::Sge operator*() const { return {entry->addr, entry->length, entry->lkey}; }
        void operator++() { ++entry; }
        bool operator==(const Iterator&) const = default;
    };

    SgeList(const ibv_sge* list, int count) : list_(list), size_(count) {}

    Iterator begin() const { return {list_}; }
    Iterator end() const { return {list_ + size_}; }
    std::size_t size() const { return size_; }

private:
    const ibv_sge* list_;
    std::size_t size_;
};

/// Says why a request was not posted, and returns `code`.
template <typename... Parts>
[[gnu::cold, gnu::noinline]] int refuse_request(int code, std::string_view queue,
                                                const Parts&... why) try {
    // A full queue is no cause for a warning, since programs post until it is full on purpose.
    (code == ENOMEM ? os::note : os::warn)(os::text(queue, " refuses a request: ", why...));
    return code;
} catch (const std::bad_alloc&) {
    return code;  // an exception would make the requests before this one look refused too
}

/// The receive queue of a QP or an SRQ. Its owner's lock guards it.
class PostedReceives : public transport::ReceiveQueue {
public:
    PostedReceives(std::uint32_t depth, std::uint32_t max_sge, std::pmr::memory_resource* memory)
        : ReceiveQueue(depth, max_sge, memory), depth_(depth), max_sge_(max_sge) {}

    /// Stops at the first bad request, points `bad` at it, and returns an errno.
    int post_list(ibv_recv_wr* list, ibv_recv_wr** bad, const std::string& label) {
        for (; list != nullptr; list = list->next) {
            if (size() >= depth_) {
                *bad = list;
                return refuse_request(ENOMEM, label, "the receive queue is full");
            }
            if (static_cast<std::uint32_t>(list->num_sge) > max_sge_) {
                *bad = list;
                return refuse_request(EINVAL, label, "num_sge is ", list->num_sge,
                                      ", and max_recv_sge ", max_sge_);
            }
            post(list->wr_id, SgeList(list->sg_list, list->num_sge));
        }
        return 0;
    }

private:
    std::uint32_t depth_;
    std::uint32_t max_sge_;
};

}  // namespace softhca::device
