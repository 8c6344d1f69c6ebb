#include "device/engine/rx_path.hpp"

#include <algorithm>
#include <mutex>

#include "device/engine/nat.hpp"
#include "os/log.hpp"

namespace softhca::device {

using transport::Frame;

namespace {

bool ends_message(transport::Opcode opcode) {
    using namespace transport::opcodes;
    return (sends | writes).contains(opcode) && !unfinished.contains(opcode);
}

}  // namespace

Inputs::Inlet& Inputs::add(std::unique_ptr<Receiver> link) {
    auto inlet = std::make_unique<Burst>();
    const std::size_t slot = inlet->slot = inlets_.free_slot();
    inlet->link = std::move(link);
    return inlets_.insert(slot, std::move(inlet));
}

void Inputs::remove(Inlet& inlet) {
    watched_.erase(inlet.slot);
    inlets_.take(inlet.slot);
}

Inputs::Inlet* Inputs::with_descriptor(int descriptor) const {
    return inlets_.find_if(
        [&](const Inlet& inlet) { return inlet.link->descriptor() == descriptor; });
}

std::vector<int> Inputs::new_descriptors() const {
    std::vector<int> descriptors;
    inlets_.slots().for_each([&](std::size_t slot) {
        if (inlets_[slot].is_new) descriptors.push_back(inlets_[slot].link->descriptor());
    });
    return descriptors;
}

bool Inputs::answer(Inlet& inlet) {
    if (!inlet.is_new) return inlet.link->answer();
    const std::lock_guard lock(inlet.lock);  // so that drain() waits until the ring is mapped
    inlet.is_new = false;
    return inlet.link->answer();
}

Inputs::Haul Inputs::poll() {
    Haul haul = Haul::nothing;
    watched_.for_each([&](std::size_t slot) {
        Burst& inlet = inlets_[slot];
        if (inlet.link->peek() == Receiver::Frames::none) return;
        if (const std::unique_lock lock{inlet.lock, std::try_to_lock}) {
            inlet.has_ended_message = false;
            if (deliver_burst(inlet) == 0) return;
            haul = std::max(haul, inlet.has_ended_message ? Haul::message : Haul::frames);
        }
    });
    return haul;
}

void Inputs::drain() {
    inlets_.slots().for_each([&](std::size_t slot) { drain(inlets_[slot]); });
}

void Inputs::drain_towards(const Gate& gate) {
    inlets_.slots().for_each([&](std::size_t slot) {
        if (inlets_[slot].onward == &gate) drain(inlets_[slot]);
    });
}

void Inputs::drain(Inlet& inlet) {
    // No link holds more frames than this, so a sender that keeps going cannot keep us here.
    constexpr std::size_t capacity = 4096;
    const std::lock_guard lock(inlet.lock);
    for (std::size_t total = 0; total < capacity && inlet.link->peek() != Receiver::Frames::none;) {
        const std::size_t count = deliver_burst(inlets_[inlet.slot]);
        if (count == 0) break;
        total += count;
    }
}

std::size_t Inputs::deliver_burst(Burst& inlet) {
    const std::size_t count = inlet.onward != nullptr ? relay_.outward(*inlet.link, *inlet.onward)
                                                      : inlet.link->receive(inlet.bytes);
    if (count == 0) return 0;
    inlet.was_used.store(true, std::memory_order_relaxed);
    if (inlet.onward != nullptr) return count;

    std::size_t sound = 0;
    for (const transport::Bytes bytes : std::span(inlet.bytes).first(count)) {
        Frame& frame = inlet.frames[sound];
        if (check(inlet, bytes, frame) &&
            (inlet.from == nullptr || Relay::admits(*inlet.from, frame))) {
            inlet.bytes[sound++] = bytes;
            inlet.has_ended_message |= ends_message(frame.packet.opcode);
        }
    }
    std::size_t strays = 0;
    try {
        strays = dispatch(inlet, sound);
    } catch (const std::bad_alloc&) {
        // The rest of the burst is lost. Left in the ring, it would never be sent again.
        os::warn("softhca: frames are dropped: out of memory");
    }
    inlet.link->release();
    if (inlet.from != nullptr && count + strays > sound) {
        inlet.from->dropped_frames += count + strays - sound;
    }
    return count;
}

bool Inputs::check(const Inlet& inlet, transport::Bytes bytes, Frame& frame) {
    switch (parse_frame(bytes, frame)) {
    case transport::Verdict::sound: return true;
    case transport::Verdict::not_roce: count_drops(inlet, nullptr, Counter::stray, 1); break;
    case transport::Verdict::malformed: count_drops(inlet, nullptr, Counter::malformed, 1); break;
    case transport::Verdict::bad_icrc:
        count_drops(inlet, stations_.find(frame.packet.destination_qp), Counter::bad_icrc, 1);
        if (inlet.from != nullptr) explain_bad_icrc(*inlet.from, frame);
    }
    return false;
}

void Inputs::explain_bad_icrc(Gate& gate, const Frame& frame) const {
    if (gate.bad_icrc_sources.is_news({frame.network_header().source, membership_.newest_member()}))
        warn_of_bad_icrc(membership_, gate.adapter, frame);
}

void Inputs::count_drops(const Inlet& inlet, Station* station, Counter why, std::size_t frames,
                         const Frame* first) {
    if (Counters* counters = station != nullptr ? station->counters() : nullptr) {
        return device::add(*counters, why, frames);
    }
    if (inlet.from != nullptr) return board_.count(inlet.from->adapter.guid, why, frames);
    // A ring serves all of a process's adapters.
    board_.count(first != nullptr ? board_.guid_at(first->network_header().destination) : 0, why,
                 frames);
}

/// Frames in a row for one QP go to it together, and so share its lock and an acknowledgement.
/// Returns how many nobody would have.
std::size_t Inputs::dispatch(const Burst& inlet, std::size_t count) {
    std::size_t strays = 0;
    for (std::size_t first = 0, end = 0; first < count; first = end) {
        const std::uint32_t qpn = inlet.frames[first].packet.destination_qp;
        while (end < count && inlet.frames[end].packet.destination_qp == qpn) ++end;
        const auto run = std::span(inlet.frames).subspan(first, end - first);
        Station* station = stations_.find(qpn);
        std::size_t refused = run.size();
        if (station != nullptr) {
            refused = station->receive(run);
        } else if (inlet.from != nullptr) {
            refused = relay_.inward(*inlet.from, run, {&inlet.bytes[first], run.size()});
        } else if (qpn == transport::multicast_qp) {
            refused = groups_.receive(run, inlet.link->port_guid());
        }
        if (refused > 0) count_drops(inlet, station, Counter::stray, refused, &run.front());
        strays += refused;
    }
    return strays;
}

void Inputs::unwatch_idle() {
    // Polling this many costs less than waking the progress thread for one of them would.
    constexpr std::size_t few = 4;
    if (watched_.size() <= few) return;
    watched_.for_each([&](std::size_t slot) {
        Inlet& inlet = inlets_[slot];
        const std::unique_lock lock(inlet.lock, std::try_to_lock);  // against disarm()
        if (!lock || inlet.was_used.exchange(false) || !inlet.link->arm()) return;
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (inlet.link->peek() == Receiver::Frames::none) watched_.erase(slot);
    });
}

bool Inputs::arm() {
    bool all = true;
    watched_.for_each([&](std::size_t slot) { all &= inlets_[slot].link->arm(); });
    return all;
}

void Inputs::disarm() {
    watched_.for_each([&](std::size_t slot) {
        // A link that has just ceased to be watched must keep its bell.
        const std::unique_lock lock(inlets_[slot].lock, std::try_to_lock);
        if (lock && watched_.contains(slot)) inlets_[slot].link->disarm();
    });
}

bool Inputs::has_frames() const {
    bool any = false;
    watched_.for_each([&](std::size_t slot) {
        const Inlet& inlet = inlets_[slot];
        if (inlet.onward != nullptr && relay_.is_congested(*inlet.onward)) return;
        any |= inlet.link->peek() == Receiver::Frames::some;
    });
    return any;
}

}  // namespace softhca::device
