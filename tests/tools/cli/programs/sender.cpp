// Sends itself one message of 10,000 bytes. With an argument it posts that before it has connected,
// which is a finding under --strict.

#include "tests/verbs-provider/environments/programs/connection.hpp"

int main(int count, char** /*arguments*/) {
    const End end = open_end();
    write_message(end, 0);
    if (count > 1) post_send(end);
    const End peer = open_end();
    connect_end(end, peer.qp->qp_num);
    connect_end(peer, end.qp->qp_num);
    post_receive(peer);
    post_send(end);
    await_success(end, true);
    await_success(peer, true);
    close_end(end);
    close_end(peer);
}
