#pragma once

#include <cstdint>

#include "transport/frame_sink.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::transport {

enum class Emitted { sent, no_room, memory_fault };

/// Builds one frame in the sink. `fill` appends the payload, or returns false if it may not read
/// the memory.
template <typename Fill>
Emitted emit(FrameSink& sink, const Route& route, const Packet& packet, std::uint32_t payload_size,
             Fill fill) {
    const Traffic traffic =
        packet.opcode == Opcode::acknowledge ? Traffic::acknowledgement : Traffic::data;
    std::uint8_t* room = sink.reserve(frame_size(route, packet, payload_size), traffic);
    if (room == nullptr) [[unlikely]]
        return Emitted::no_room;
    FrameWriter frame(room, route, packet, payload_size, sink.icrc_rule());
    if (payload_size >= min_streaming_size) [[unlikely]]
        frame.set_stores(sink.stores());
    if (payload_size > 0 && !fill(frame)) [[unlikely]]
        return Emitted::memory_fault;
    frame.finish();
    sink.commit();
    return Emitted::sent;
}

inline Emitted emit(FrameSink& sink, const Route& route, const Packet& packet) {
    return emit(sink, route, packet, 0, [](FrameWriter&) { return true; });
}

}  // namespace softhca::transport
