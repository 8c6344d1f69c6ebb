// Sends itself one message. Its argument chooses a bug, which shows only if a call fails.

#include <sys/wait.h>
#include <unistd.h>

#include <mutex>
#include <string_view>

#include "tests/verbs-provider/environments/programs/connection.hpp"

namespace {

void query_or_abort(const End& end) {
    ibv_device_attr attributes{};
    if (ibv_query_device(end.context, &attributes) != 0) std::abort();
}

void post_receive_unchecked(const End& end) {
    ibv_sge entry = whole_buffer(end);
    ibv_recv_wr request{.sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    ibv_post_recv(end.qp, &request, &bad);
}

void lock_twice() {
    static std::mutex mutex;
    for (int i = 0; i < 2; ++i) mutex.lock();
}

}  // namespace

int main(int count, char** arguments) {
    const std::string_view bug = count > 1 ? arguments[1] : "";
    const bool is_child = bug == "fork" && fork() == 0;
    const End end = open_end();
    const End peer = open_end();
    if (bug == "crash") {
        query_or_abort(end);
        query_or_abort(peer);
    }
    ibv_port_attr port{};
    if (bug == "fork" && ibv_query_port(end.context, 1, &port) != 0 && is_child) std::abort();
    if (bug == "deadlock" && ibv_query_port(end.context, 1, &port) != 0) lock_twice();
    if (bug == "misuse" && ibv_query_port(end.context, 1, &port) != 0) post_send(end);

    connect_end(end, peer.qp->qp_num);
    connect_end(peer, end.qp->qp_num);
    bug == "hang" ? post_receive_unchecked(peer) : post_receive(peer);
    write_message(end, 0);
    post_send(end);
    await_success(end, true);
    await_success(peer, true);
    close_end(end);
    close_end(peer);
    wait(nullptr);
}
