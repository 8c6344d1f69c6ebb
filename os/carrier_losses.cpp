#include "os/carrier_losses.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <cstring>
#include <vector>

#include "os/no_cancellation.hpp"

namespace softhca::os {

// We ask by netlink, since sysfs shows the interfaces of the namespace in which it was mounted.
CarrierLosses::CarrierLosses(unsigned interface)
    : interface_(interface),
      socket_(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE)) {}

std::uint32_t CarrierLosses::query_kernel() {
    struct Message {
        nlmsghdr header;
        ifinfomsg link;
    };
    const Message request{{sizeof request, RTM_GETLINK, NLM_F_REQUEST},
                          {.ifi_index = static_cast<int>(interface_)}};
    const NoCancellation no_cancellation;
    std::vector<char> answer(8192);
    // The kernel has answered by the time that send() returns.
    if (send(socket_.get(), &request, sizeof request, 0) < 0) return latest_;
    const ssize_t size = recv(socket_.get(), answer.data(), answer.size(), 0);
    Message head{};
    std::memcpy(&head, answer.data(), sizeof head);
    if (size < 0 || head.header.nlmsg_type != RTM_NEWLINK) return latest_;

    struct {
        rtattr header;
        std::uint32_t value;
    } item{};
    for (std::size_t at = sizeof head; at + sizeof item <= static_cast<std::size_t>(size);) {
        std::memcpy(&item, &answer[at], sizeof item);
        if (item.header.rta_type == IFLA_CARRIER_DOWN_COUNT) return latest_ = item.value;
        if (item.header.rta_len == 0) break;
        at += RTA_ALIGN(item.header.rta_len);
    }
    return latest_;
}

}  // namespace softhca::os
