// What a frame costs in instructions: everything here stays in one core's cache.

#include <benchmark/benchmark.h>

#include <array>
#include <cstdint>

#include "transport/wire/frame.hpp"
#include "transport/wire/icrc.hpp"

namespace softhca::transport {
namespace {

// The buffers start at different offsets in their pages. Otherwise a load would wait for a store
// whose address has the same low 12 bits (4K aliasing).
alignas(4096) std::array<std::uint8_t, 3 * max_mtu> memory;
const MutableBytes message = MutableBytes(memory).first(max_mtu);
const MutableBytes slot = MutableBytes(memory).subspan(max_mtu + max_mtu / 2, max_frame_size);

void icrc(benchmark::State& state, std::uint8_t* copy) {
    const auto kernel = static_cast<CrcKernel>(state.range(0));
    if (kernel > best_crc_kernel()) return state.SkipWithError("this processor lacks the kernel");
    const Bytes bytes = message.first(state.range(1));
    for ([[maybe_unused]] auto round : state) {
        Icrc crc(kernel);
        crc.add(bytes, copy);
        benchmark::DoNotOptimize(crc.value());
    }
    state.SetBytesProcessed(state.iterations() * state.range(1));
    state.SetLabel(crc_kernel_names.at(state.range(0)));
}

void every_kernel(benchmark::internal::Benchmark* cases) {
    const auto kernels = benchmark::CreateDenseRange(0, crc_kernel_names.size() - 1, 1);
    cases->ArgNames({"kernel", "bytes"})->ArgsProduct({kernels, {64, 256, max_mtu}});
}

Route route_to(const char* address) {
    const IpAddress both = IpAddress::parse(address).value_or(IpAddress{});
    return Route({.source = both, .destination = both});
}

Bytes write_frame(const Route& route, const Packet& packet, std::size_t size) {
    const Bytes frame = slot.first(frame_size(route, packet, size));
    FrameWriter writer(slot.data(), route, packet, size);
    if (size != 0) writer.append(message.first(size));
    writer.finish();
    return frame;
}

void frame_build(benchmark::State& state, const char* address, Opcode opcode, std::size_t size) {
    const Route route = route_to(address);
    Packet packet{.opcode = opcode};
    for ([[maybe_unused]] auto round : state) {
        ++packet.psn;
        benchmark::DoNotOptimize(write_frame(route, packet, size).data());
    }
}

void frame_parse(benchmark::State& state, const char* address, Opcode opcode, std::size_t size) {
    const Bytes bytes = write_frame(route_to(address), {.opcode = opcode}, size);
    Frame frame;
    for ([[maybe_unused]] auto round : state) {
        if (parse_frame(bytes, frame) != ParseResult::valid) state.SkipWithError("frame refused");
    }
}

constexpr const char* ipv4 = "198.51.100.1";
constexpr const char* ipv6 = "2001:db8::1";

BENCHMARK_CAPTURE(icrc, , nullptr)->Name("icrc")->Apply(every_kernel);
// The payload of a send over IPv4 starts at byte 40.
BENCHMARK_CAPTURE(icrc, , &slot[40])->Name("icrc_with_copy")->Apply(every_kernel);

BENCHMARK_CAPTURE(frame_build, ack, ipv4, Opcode::acknowledge, 0);
BENCHMARK_CAPTURE(frame_build, send_2, ipv4, Opcode::send_only, 2);
BENCHMARK_CAPTURE(frame_build, send_64, ipv4, Opcode::send_only, 64);
BENCHMARK_CAPTURE(frame_build, send_64_ipv6, ipv6, Opcode::send_only, 64);
BENCHMARK_CAPTURE(frame_build, write_64, ipv4, Opcode::write_only, 64);
BENCHMARK_CAPTURE(frame_build, write_4096, ipv4, Opcode::write_middle, max_mtu);

BENCHMARK_CAPTURE(frame_parse, ack, ipv4, Opcode::acknowledge, 0);
BENCHMARK_CAPTURE(frame_parse, send_2, ipv4, Opcode::send_only, 2);
BENCHMARK_CAPTURE(frame_parse, send_64, ipv4, Opcode::send_only, 64);
BENCHMARK_CAPTURE(frame_parse, send_64_ipv6, ipv6, Opcode::send_only, 64);
BENCHMARK_CAPTURE(frame_parse, write_64, ipv4, Opcode::write_only, 64);
BENCHMARK_CAPTURE(frame_parse, write_4096, ipv4, Opcode::write_middle, max_mtu);

}  // namespace
}  // namespace softhca::transport
