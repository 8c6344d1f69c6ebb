// What the ring itself costs a frame, with both ends on one core.

#include <benchmark/benchmark.h>

#include <cstring>
#include <vector>

#include "device/link/ring_link.hpp"
#include "tools/bench/worker/channel.hpp"

namespace softhca::device {
namespace {

/// Copies a burst of frames in, and out again.
void ring_write_and_read(benchmark::State& state) {
    auto [near, far] = bench::socket_pair();
    const std::unique_ptr<Transmitter> writer = create_ring(std::move(near));
    const std::unique_ptr<Receiver> reader = accept_ring(std::move(far));
    reader->consume();
    std::vector<std::uint8_t> bytes(state.range(0));
    std::vector<transport::Bytes> frames(state.range(1));

    while (state.KeepRunningBatch(state.range(1))) {
        for (std::size_t written = 0; written < frames.size(); ++written) {
            std::uint8_t* buffer = writer->reserve(bytes.size(), transport::Traffic::data);
            if (buffer == nullptr) return state.SkipWithError("the ring is full");
            std::memcpy(buffer, bytes.data(), bytes.size());
            writer->commit();
        }
        writer->flush();
        while (reader->peek() == Receiver::Frames::some) {
            for (const transport::Bytes frame : std::span(frames).first(reader->receive(frames))) {
                std::memcpy(bytes.data(), frame.data(), frame.size());
            }
            reader->release();
        }
    }
    state.SetBytesProcessed(state.iterations() * state.range(0));
}

BENCHMARK(ring_write_and_read)->ArgNames({"bytes", "burst"})->ArgsProduct({{64, 4096}, {1, 16}});

}  // namespace
}  // namespace softhca::device
