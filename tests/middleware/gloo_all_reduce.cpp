// One rank of an all-reduce on Gloo's ibverbs transport, with its data checked.
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

/// Gloo's own barrier returns before its sends complete, which is too early to exit.
class FinalBarrier : gloo::BarrierAllToAll {
public:
    using BarrierAllToAll::BarrierAllToAll;

    void pass() {
        run();
        for (const auto& buffer : sendBuffers_) buffer->waitSend();
    }
};

int main(int count, char** arguments) try {
    if (count != 5) throw std::invalid_argument("give DEVICE FOLDER RANKS RANK");
    const int ranks = std::stoi(arguments[3]);
    const int rank = std::stoi(arguments[4]);
    auto device = gloo::transport::ibverbs::CreateDevice({.name = arguments[1], .port = 1});
    gloo::rendezvous::FileStore store(arguments[2]);
    const auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
    context->connectFullMesh(store, device);

    constexpr int length = 1'000'000;
    std::vector<long> values(length);
    gloo::AllreduceRingChunked<long> all_reduce(context, {values.data()}, length);
    for (long round = 0; round < 10; ++round) {
        for (long i = 0; i < length; ++i) values[i] = (i + round) * (rank + 1);
        all_reduce.run();
        for (long i = 0; i < length; ++i) {
            if (values[i] != (i + round) * ranks * (ranks + 1) / 2) {
                throw std::runtime_error("a sum is wrong");
            }
        }
    }
    FinalBarrier barrier(context);
    barrier.pass();
    std::printf("data right on %d ranks\n", ranks);
    // Without the destructors: Gloo would destroy its QPs while its own thread still posts to them.
    std::exit(0);
} catch (const std::exception& error) {
    std::fprintf(stderr, "gloo-all-reduce: %s\n", error.what());
    return 1;
}
