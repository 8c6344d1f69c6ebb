#include "tools/bench/stages/workloads.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "transport/emit.hpp"

namespace softhca::bench::stages {
namespace {

using transport::max_mtu;

constexpr std::uint32_t no_payload = 0;  ///< as a size, it stands for an acknowledgement

/// Times a batch of about as many packets as a queue is deep: long beside a look at the clock, and
/// short beside a time slice.
template <typename Message>
double time_batch(std::uint32_t packets_each, Message message) {
    const std::uint32_t count = std::max(Workbench::depth / packets_each, 1U);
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

/// Without the CRC's last step, which the bare transport has.
void checksum(transport::Bytes payload, std::uint8_t* copy = nullptr) {
    transport::Icrc icrc;
    icrc.add(payload, copy);
    asm volatile("" : : "r"(&icrc) : "memory");
}

struct OneSlot final : transport::FrameSink {
    explicit OneSlot(std::uint8_t* start) : room(start) {}

    std::uint8_t* reserve(std::size_t size, transport::Traffic /*traffic*/) override {
        frame = {room, size};
        return room;
    }
    void commit() override {}

    std::uint8_t* room;
    transport::Bytes frame;
};

}  // namespace

Assemblies::Assemblies(std::uint32_t largest_message) : bench_(largest_message) {
    bench_.connect(requester_, responder_);
    bench_.connect(responder_, requester_);
    bench_.connect(idle_, idle_);
    uplink_.aim_at(idle_.number(), 0);
    std::iota(bench_.source(), bench_.source() + largest_message, std::uint8_t{1});
}

// Through the verbs' objects

void Assemblies::post(device::QueuePair& from, device::QueuePair& to, std::uint32_t size) {
    const auto entry_for = [&](const std::uint8_t* bytes) {
        const transport::Range range = bench_.range(bytes, size);
        return ibv_sge{range.address, range.length, range.key};
    };
    ibv_sge room = entry_for(bench_.target());
    ibv_recv_wr receive{.sg_list = &room, .num_sge = 1};
    ibv_recv_wr* bad_receive = nullptr;
    require(to.post_receive(&receive, &bad_receive) == 0, "post a receive");
    ibv_sge message = entry_for(bench_.source());
    ibv_send_wr request{.sg_list = &message, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* bad_request = nullptr;
    require(from.post_send(&request, &bad_request) == 0, "post a send");
}

std::size_t Assemblies::poll() {
    const std::size_t count = bench_.cq.poll(polled_);
    for (const ibv_wc& polled : std::span(polled_).first(count)) {
        require(polled.status == IBV_WC_SUCCESS, "complete a send");
    }
    return count;
}

void Assemblies::send(std::uint32_t size) {
    post(requester_, responder_, size);
    for (std::size_t due = 2; due > 0;) due -= poll();
}

double Assemblies::whole(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { send(size); });
}

double Assemblies::posting(std::uint32_t size) {
    paused_.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    bench_.connect(paused_, paused_);
    paused_.modify({.qp_state = IBV_QPS_SQD}, IBV_QP_STATE);
    return time_batch(1, [&] { post(paused_, paused_, size); });
}

double Assemblies::completion(std::uint32_t size) {
    using transport::Operation;
    const std::array<transport::Completion, 2> both{
        {{.operation = Operation::receive, .length = size},
         {.operation = Operation::send, .length = size}}};
    return time_batch(1, [&] {
        for (const transport::Completion& one : both) {
            bench_.cq.push(origin_, {&one, 1});
            require(poll() == 1, "poll a completion");
        }
    });
}

// Packets and payloads

double Assemblies::transport_unacknowledged(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { unacknowledged_.send(size); });
}

double Assemblies::transport_acknowledged(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { acknowledged_.send(size); });
}

double Assemblies::checksums(std::uint32_t size) {
    return time_payloads(size, [&](std::uint32_t /*offset*/, std::uint32_t length) {
        checksum({bench_.source(), length});
        checksum({bench_.slot_payload(), length});
    });
}

double Assemblies::checksums_and_copies(std::uint32_t size) {
    return time_payloads(size, [&](std::uint32_t offset, std::uint32_t length) {
        checksum({bench_.source() + offset, length}, bench_.slot_payload());
        checksum({bench_.slot_payload(), length});
        const transport::Range place = bench_.range(bench_.target() + offset, length);
        require(bench_.keyed.write(transport::Access::receive, place, bench_.slot_payload()),
                "place a payload");
    });
}

// Frames

/// They are responses, which a QP that has asked for nothing drops at its transport's first test.
bool Assemblies::write_frame(transport::FrameSink& sink, std::uint32_t size, std::uint32_t index) {
    using enum transport::Opcode;
    packet_.opcode = size == no_payload ? acknowledge : read_response_middle;
    const std::uint32_t length = std::min(size - index * max_mtu, max_mtu);
    return emit(sink, route_, packet_, length, [&](transport::FrameWriter& frame) {
               frame.append({bench_.source() + index * max_mtu, length});
               return true;
           }) == transport::Emitted::sent;
}

void Assemblies::pass_in_place(std::uint32_t size) {
    OneSlot slot(bench_.slot());
    for (std::uint32_t index = 0; index < std::max(packets_in(size), 1U); ++index) {
        write_frame(slot, size, index);
        require(parse_frame(slot.frame, frame_) == transport::Verdict::sound, "parse a frame");
    }
}

void Assemblies::carry(std::uint32_t size, std::shared_lock<os::ReadMostlyLock>& tables) {
    const std::uint32_t packets = std::max(packets_in(size), 1U);
    for (std::uint32_t index = 0; index < packets;) {
        const std::uint32_t first = index;
        uplink_.transmit([&](transport::FrameSink& sink) {
            while (index < packets && write_frame(sink, size, index)) ++index;
            return true;  // there is no QP to give a turn to, so we come back by ourselves
        });
        while (engine_.poll() && packets > 1) continue;
        // A new ring fills up until the progress thread opens it.
        if (index == first) engine_.receive_arrivals(tables);
    }
}

double Assemblies::frames_in_place(std::uint32_t size) {
    return time_batch(packets_in(size), [&] { pass_in_place(size); });
}

double Assemblies::frames_carried(std::uint32_t size) {
    std::shared_lock tables(engine_.tables());
    return time_batch(packets_in(size), [&] { carry(size, tables); });
}

double Assemblies::ack_in_place(std::uint32_t /*size*/) {
    return time_batch(1, [&] { pass_in_place(no_payload); });
}

double Assemblies::ack_carried(std::uint32_t /*size*/) {
    std::shared_lock tables(engine_.tables());
    return time_batch(1, [&] {
        engine_.include_in_round(idle_.number(), true);
        carry(no_payload, tables);
        engine_.include_in_round(idle_.number(), false);
    });
}

void Assemblies::verify(std::uint32_t size) {
    std::fill_n(bench_.target(), size, 0);
    send(size);
    require(std::equal(bench_.source(), bench_.source() + size, bench_.target()),
            "deliver a message intact");
    const std::lock_guard tables(engine_.tables());
    engine_.for_each_station([](device::Station& station) {
        device::Counters& counters = *station.counters();
        require(counters[device::Counter::stray] + counters[device::Counter::bad_icrc] == 0,
                "carry frames to their QP");
    });
}

// The operand is a register, since some processors add small constants in no time.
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
