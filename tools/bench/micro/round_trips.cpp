// How long a thousand round trips take between two QPs. Run it as
// `softhca run --chaos -- softhca-round-trips` to see what --chaos costs.
#include <array>
#include <chrono>
#include <cstdio>
#include <future>

#include "tools/common/verbs.hpp"

using namespace softhca::common;

namespace {

constexpr int round_trips = 1000;
constexpr std::uint32_t message_size = 4096;

/// One end of the connection, with a buffer for each direction.
class End {
public:
    explicit End(ibv_pd* pd)
        : mr_(register_memory(pd, buffers_.data(), buffers_.size())),
          cq_(create_cq(pd->context, 2)),
          qp_(create_qp(pd, cq_.get(), 1, 1)) {}

    void connect(const End& peer) {
        connect_qp(qp_.get(), QpAddress::of(*peer.qp_), IBV_MTU_1024);
        post_receive(qp_.get(), buffer(1));
    }

    void send() {
        ibv_sge message = buffer(0);
        ibv_send_wr request{.sg_list = &message, .num_sge = 1, .opcode = IBV_WR_SEND};
        post_send(qp_.get(), request);
        for (++unfinished_sends_; unfinished_sends_ > 0;) poll();
    }

    void receive() {
        while (unread_messages_ == 0) poll();
        --unread_messages_;
        post_receive(qp_.get(), buffer(1));
    }

private:
    ibv_sge buffer(std::size_t index) {
        return {reinterpret_cast<std::uintptr_t>(&buffers_[index * message_size]), message_size,
                mr_->lkey};
    }

    void poll() {
        std::array<ibv_wc, 2> completions{};
        for (const ibv_wc& completion : poll_cq(cq_.get(), completions))
            completion.opcode == IBV_WC_RECV ? ++unread_messages_ : --unfinished_sends_;
    }

    std::array<char, 2 * message_size> buffers_{};
    Owned<ibv_mr> mr_;
    Owned<ibv_cq> cq_;
    Owned<ibv_qp> qp_;
    int unfinished_sends_ = 0;
    int unread_messages_ = 0;
};

}  // namespace

int main() try {
    const auto context = open_first_device();
    const auto pd = allocate_pd(context.get());
    End client(pd.get());
    End server(pd.get());
    client.connect(server);
    server.connect(client);

    const auto start = std::chrono::steady_clock::now();
    std::future<void> echo = std::async(std::launch::async, [&] {
        for (int i = 0; i < round_trips; ++i) {
            server.receive();
            server.send();
        }
    });
    for (int i = 0; i < round_trips; ++i) {
        client.send();
        client.receive();
    }
    echo.get();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("%d round trips of %u bytes in %.3f s\n", round_trips, message_size, time.count());
} catch (const std::exception& error) {
    std::fprintf(stderr, "softhca-round-trips: %s\n", error.what());
    return 1;
}
