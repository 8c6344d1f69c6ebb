#include "dpdk/transmitter.hpp"

#include <cstring>

#include "dpdk/neighbour/datagram.hpp"
#include "os/log.hpp"
#include "os/text.hpp"

namespace softhca::dpdk {
namespace {

using transport::EthernetHeader;

constexpr std::size_t transmit_burst_size = 32;
constexpr std::size_t backlog_for_data = 128;
constexpr std::size_t backlog_for_acknowledgements = backlog_for_data + 32;
constexpr std::size_t max_held = 1024;
constexpr std::size_t max_held_per_neighbour = max_held / 2;
constexpr std::size_t max_queued = backlog_for_acknowledgements + max_held;
static_assert(max_queued + 256 <= Ethdev::spare_mbufs, "the receive side keeps a burst too");

/// A busy neighbour is looked up this often, which lets its entry age.
constexpr std::chrono::milliseconds hop_lifetime{500};

Bytes datagram_in(const rte_mbuf* frame) {
    return Bytes(rte_pktmbuf_mtod(frame, const std::uint8_t*), frame->data_len)
        .subspan(EthernetHeader::size);
}

}  // namespace

Transmitter::Transmitter(Ethdev& ethdev, ControlPlane& control, const RoutingTable& routes)
    : ethdev_(ethdev), control_(control), routes_(routes) {
    backlog_.reserve(max_queued);
}

std::uint8_t* Transmitter::reserve(std::size_t size, transport::Traffic traffic) {
    const std::size_t limit =
        traffic == transport::Traffic::data ? backlog_for_data : backlog_for_acknowledgements;
    if (backlog_.size() >= limit) transmit();
    if (backlog_.size() >= limit || size > transport::max_frame_size) return nullptr;

    if (reserved_ == nullptr) reserved_ = take_spare();
    if (reserved_ == nullptr) return nullptr;
    is_too_long_ = size > ethdev_.mtu();
    if (is_too_long_) return scratch_.data();
    reserved_->data_len = static_cast<std::uint16_t>(EthernetHeader::size + size);
    reserved_->pkt_len = reserved_->data_len;
    return rte_pktmbuf_mtod(reserved_, std::uint8_t*) + EthernetHeader::size;
}

rte_mbuf* Transmitter::take_spare() {
    if (spare_count_ == 0) {
        act_as_lcore(Lcore::transmit);
        if (!ethdev_.allocate(spares_)) return nullptr;
        spare_count_ = spares_.size();
    }
    return spares_[--spare_count_];
}

void Transmitter::commit() {
    const Bytes datagram = datagram_in(reserved_);
    // A frame that is too long is lost, as on any link.
    if (is_too_long_ || !has_ip_header(datagram)) return ethdev_.count_unsent();

    rte_mbuf* const frame = std::exchange(reserved_, nullptr);
    if (last_hop_ && is_addressed_to(datagram, last_hop_->destination) &&
        last_hop_->generation == control_.generation()) {
        enqueue(frame, last_hop_->header);
    } else {
        route(frame);
    }
    if (backlog_.size() == transmit_burst_size) transmit();
}

bool Transmitter::flush() {
    if (backlog_.empty() && unresolved_.empty() && !last_hop_) return true;
    act_as_lcore(Lcore::transmit);
    const Time now = coarse_now();
    if (last_hop_ && now >= last_hop_->expiry) last_hop_.reset();
    retry_unresolved(now);
    if (!backlog_.empty()) transmit();
    if (!backlog_.empty()) check_stall(now);
    return backlog_.empty() && unresolved_.empty();
}

void Transmitter::route(rte_mbuf* frame) {
    act_as_lcore(Lcore::transmit);
    const IpAddress source = source_of(datagram_in(frame));
    const IpAddress destination = destination_of(datagram_in(frame));
    const auto neighbour = routes_.next_hop(destination);
    if (!neighbour) return drop_unroutable(frame, destination);
    const unsigned generation = control_.generation();
    const auto mac = control_.resolve(source, *neighbour);
    if (!mac) return hold(frame, source, *neighbour);

    const LinkHeader header = header_for(*neighbour, *mac);
    if (auto earlier = unresolved_.extract(*neighbour)) release(earlier.mapped(), header);
    enqueue(frame, header);
    last_hop_ = Hop{destination, header, generation, coarse_now() + hop_lifetime};
}

void Transmitter::discard(rte_mbuf* frame) {
    rte_pktmbuf_free(frame);
    ethdev_.count_unsent();
}

void Transmitter::discard(std::vector<rte_mbuf*>& frames) {
    for (rte_mbuf* frame : frames) discard(frame);
    frames.clear();
}

void Transmitter::drop_unroutable(rte_mbuf* frame, const IpAddress& destination) {
    discard(frame);
    if (!warning_limiter_.allow(coarse_now())) return;
    os::warn(os::text("softhca: dropping frames for ", destination, ", which is outside ",
                      routes_.prefix(), "; add ,gateway=IP to --link, or shorten the prefix"));
}

/// Queues a frame until its neighbour is resolved. If the queue is full the frame is dropped,
/// because back-pressure would block other destinations too.
void Transmitter::hold(rte_mbuf* frame, const IpAddress& source, const IpAddress& neighbour) {
    if (held_ == max_held) return discard(frame);
    auto [entry, is_new] = unresolved_.try_emplace(neighbour);
    Unresolved& held = entry->second;
    if (is_new) held = {source, coarse_now() + IpHost::resolution_timeout};
    if (held.frames.size() == max_held_per_neighbour) return discard(frame);
    held.frames.push_back(frame);
    ++held_;
}

void Transmitter::release(Unresolved& held, const LinkHeader& header) {
    for (rte_mbuf* frame : held.frames) enqueue(frame, header);
    held_ -= held.frames.size();
}

void Transmitter::retry_unresolved(Time now) {
    const std::pair retry(now, control_.generation());
    if (std::exchange(last_retry_, retry) == retry) return;
    for (auto entry = unresolved_.begin(); entry != unresolved_.end();) {
        auto& [neighbour, held] = *entry;
        if (const auto mac = control_.resolve(held.source, neighbour)) {
            release(held, header_for(neighbour, *mac));
        } else if (now >= held.expiry) {
            held_ -= held.frames.size();
            discard(held.frames);
        } else {
            ++entry;
            continue;
        }
        entry = unresolved_.erase(entry);
    }
}

void Transmitter::enqueue(rte_mbuf* frame, const LinkHeader& header) {
    std::memcpy(rte_pktmbuf_mtod(frame, void*), header.data(), header.size());
    ethdev_.vlan().tag(frame, traffic_class_of(datagram_in(frame)));
    backlog_.push_back(frame);
}

void Transmitter::transmit() {
    act_as_lcore(Lcore::transmit);
    const std::size_t sent = ethdev_.transmit(backlog_);
    backlog_.erase(backlog_.begin(), backlog_.begin() + sent);
    if (sent > 0) stalled_since_.reset();
}

/// Frames wait for a slow peer as long as it takes, but not for a link that stays down.
void Transmitter::check_stall(Time now) {
    if (!stalled_since_) stalled_since_ = now;
    if (now - *stalled_since_ < IpHost::resolution_timeout) return;
    stalled_since_.reset();
    if (!ethdev_.link_is_up()) discard(backlog_);
}

Transmitter::LinkHeader Transmitter::header_for(const IpAddress& neighbour,
                                                const MacAddress& mac) const {
    return EthernetHeader{mac, ethdev_.mac(), transport::ether_type_of(neighbour)}.bytes();
}

}  // namespace softhca::dpdk
