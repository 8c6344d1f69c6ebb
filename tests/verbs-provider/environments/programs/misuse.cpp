// A verbs program that mishandles a heap block. Its argument picks the bug, or none.
#include <string_view>

#include "connection.hpp"

namespace {

/// The region is longer than the block, which no verb can notice.
End with_short_buffer(End end) {
    end.buffer = static_cast<std::uint8_t*>(std::calloc(1, message_size - 1));
    end.mr = VERB(ibv_reg_mr)(end.pd, end.buffer, message_size, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(end.mr);
    return end;
}

}  // namespace

int main(int count, char** arguments) {
    const std::string_view bug = count == 2 ? arguments[1] : "";
    End sender = open_end();
    End receiver = open_end();
    connect_end(sender, receiver.qp->qp_num);
    connect_end(receiver, sender.qp->qp_num);
    write_message(sender, 1);
    if (bug == "short-source") sender = with_short_buffer(sender);
    if (bug == "short-target") receiver = with_short_buffer(receiver);

    post_receive(receiver);
    if (bug == "early-free") std::free(receiver.buffer);
    post_send(sender);
    await_success(sender, false);
    await_success(receiver, false);
    if (!bug.empty()) std::_Exit(0);

    check_message(receiver, 1);
    close_end(sender);
    close_end(receiver);
    std::puts("done");
}
