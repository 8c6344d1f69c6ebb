#include "tools/bench/stages/workloads.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "transport/emit.hpp"

namespace softhca::bench::stages {
namespace {

using namespace common;

using transport::max_mtu;

constexpr std::uint32_t no_payload = 0;  ///< a size that stands for an acknowledgement

/// Times a batch of about as many packets as a queue holds. That takes much longer than reading the
/// clock, and much less than a time slice. It is not analysed, because clang cannot see that a
/// caller holds the lock which its `message` requires.
template <typename Message>
double time_batch(std::uint32_t packets_each, Message message) NO_THREAD_SAFETY_ANALYSIS {
    const std::uint32_t count = std::max(Fixture::depth / packets_each, 1U);
    const auto start = std::chrono::steady_clock::now();
    for (std::uint32_t done = 0; done < count; ++done) message();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    return time.count() / count;
}

template <typename Visit>
double time_payloads(std::uint32_t size, Visit visit) {
    return time_batch(packets_in(size), [&] {
        for (std::uint32_t at = 0; at < size; at += max_mtu)
            visit(at, std::min(size - at, max_mtu));
    });
}

/// Leaves out the CRC's final step, which the bare transport's time already includes.
void checksum(transport::Bytes payload, std::uint8_t* copy = nullptr) {
    transport::Icrc icrc;
    icrc.add(payload, copy);
    asm volatile("" : : "r"(&icrc) : "memory");
}

struct OneSlot final : transport::FrameSink {
    explicit OneSlot(std::uint8_t* start) : buffer(start) {}

    std::uint8_t* reserve(std::size_t size, transport::Traffic /*traffic*/) override {
        frame = {buffer, size};
        return buffer;
    }
    void commit() override {}

    std::uint8_t* buffer;
    transport::Bytes frame;
};

}  // namespace

Workloads::Workloads(std::uint32_t largest_message) : fixture_(largest_message) {
    engine_.tx_path().require_icrc();
    fixture_.connect(requester_, responder_);
    fixture_.connect(responder_, requester_);
    fixture_.connect(idle_, idle_);
    tx_.set_destination(idle_.number(), 0);
    std::iota(fixture_.source(), fixture_.source() + largest_message, std::uint8_t{1});
}

// Through the verbs' objects

void Workloads::send(std::uint32_t size) {
    fixture_.post(requester_, responder_, IBV_WR_SEND, size);
    for (std::size_t due = 2; due > 0;) due -= fixture_.poll();
}

double Workloads::whole(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { send(size); });
}

double Workloads::posting(std::uint32_t size) {
    paused_.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    fixture_.connect(paused_, paused_);
    paused_.modify({.qp_state = IBV_QPS_SQD}, IBV_QP_STATE);
    return time_batch(1, [&] { fixture_.post(paused_, paused_, IBV_WR_SEND, size); });
}

double Workloads::completion(std::uint32_t size) {
    using transport::Operation;
    // Not analysed: nothing else changes this CQ, and the object lock is no part of this stage.
    return time_batch(1, [&]() NO_THREAD_SAFETY_ANALYSIS {
        for (const Operation operation : {Operation::receive, Operation::send}) {
            const device::Cqe cqe({.operation = operation, .length = size}, origin_);
            fixture_.cq.push({&cqe, 1});
            require(fixture_.poll() == 1, "poll a completion");
        }
    });
}

// Packets and payloads

double Workloads::transport_unacknowledged(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { unacknowledged_.send(size); });
}

double Workloads::transport_acknowledged(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { acknowledged_.send(size); });
}

double Workloads::checksums(std::uint32_t size) {
    return time_payloads(size, [&](std::uint32_t /*offset*/, std::uint32_t length) {
        checksum({fixture_.source(), length});
        checksum({fixture_.slot_payload(), length});
    });
}

double Workloads::checksums_and_copies(std::uint32_t size) {
    // Not analysed: no key changes meanwhile, and the object lock is no part of this stage.
    return time_payloads(size, [&](auto offset, auto length) NO_THREAD_SAFETY_ANALYSIS {
        checksum({fixture_.source() + offset, length}, fixture_.slot_payload());
        checksum({fixture_.slot_payload(), length});
        const transport::Sge place = fixture_.range(fixture_.target() + offset, length);
        require(fixture_.keyed.write(transport::Access::receive, place,
                                     {fixture_.slot_payload(), length}),
                "place a payload");
    });
}

// Frames

/// Writes a response packet. The idle QP has no request outstanding, so its transport drops it at
/// once.
bool Workloads::write_frame(transport::FrameSink& sink, std::uint32_t size, std::uint32_t index) {
    using enum transport::Opcode;
    packet_.opcode = size == no_payload ? acknowledge : read_response_middle;
    const std::uint32_t length = std::min(size - index * max_mtu, max_mtu);
    return emit(sink, route_, packet_, length, [&](transport::FrameWriter& frame) {
               frame.append({fixture_.source() + index * max_mtu, length});
               return true;
           }) == transport::Emitted::sent;
}

void Workloads::pass_in_place(std::uint32_t size) {
    OneSlot slot(fixture_.slot());
    for (std::uint32_t index = 0; index < std::max(packets_in(size), 1U); ++index) {
        write_frame(slot, size, index);
        require(parse_frame(slot.frame, frame_) == transport::ParseResult::valid, "parse a frame");
    }
}

void Workloads::carry(std::uint32_t size, device::SharedObjectLock& object_lock) {
    const std::uint32_t packets = std::max(packets_in(size), 1U);
    for (std::uint32_t index = 0; index < packets;) {
        const std::uint32_t first = index;
        tx_.transmit([&](transport::FrameSink& sink) {
            while (index < packets && write_frame(sink, size, index)) ++index;
            // No QP would be rescheduled if the ring were full, so the loop retries by itself.
            return true;
        });
        while (engine_.progress().poll() && packets > 1) continue;
        // A new ring fills up until the progress thread opens it.
        if (index == first) engine_.receive_arrivals(object_lock);
    }
}

double Workloads::frames_in_place(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { pass_in_place(size); });
}

double Workloads::frames_carried(std::uint32_t size) {
    device::SharedObjectLock object_lock(engine_.object_lock());
    return time_batch(packets_in(size),
                      [&]() REQUIRES_SHARED(device::the_object_lock) { carry(size, object_lock); });
}

double Workloads::ack_in_place(std::uint32_t /*size*/) {
    return time_batch(1, [&] { pass_in_place(no_payload); });
}

double Workloads::ack_carried(std::uint32_t /*size*/) {
    device::SharedObjectLock object_lock(engine_.object_lock());
    return time_batch(
        1, [&]() REQUIRES_SHARED(device::the_object_lock) { carry(no_payload, object_lock); });
}

void Workloads::verify(std::uint32_t size) {
    std::fill_n(fixture_.target(), size, 0);
    send(size);
    require(std::equal(fixture_.source(), fixture_.source() + size, fixture_.target()),
            "deliver a message intact");
    const device::ExclusiveObjectLock object_lock(engine_.object_lock());
    engine_.for_each_handler([](device::PacketHandler& handler) {
        fabric::Counters& counters = *handler.counters();
        require(counters[fabric::Counter::stray] + counters[fabric::Counter::bad_icrc] == 0,
                "carry frames to their QP");
    });
}

// The operand is a register, since some processors add small constants without spending a cycle.
double time_a_cycle() {
    constexpr int additions = 256;
    std::uint64_t value = 1;
    const double time = time_batch(1, [&] {
#ifdef __x86_64__
        asm volatile(".rept %c1\n add %0, %0\n .endr" : "+r"(value) : "i"(additions) : "cc");
#else
        asm volatile(".rept %c1\n add %0, %0, %0\n .endr" : "+r"(value) : "i"(additions));
#endif
    });
    return time / additions;
}

}  // namespace softhca::bench::stages
