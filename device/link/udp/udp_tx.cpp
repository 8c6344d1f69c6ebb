#include "device/link/udp/udp_tx.hpp"

#include <netinet/udp.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "device/link/path_mtu.hpp"
#include "transport/wire/layout.hpp"
#include "transport/wire/reframe.hpp"

namespace softhca::device {
namespace {

constexpr std::size_t max_run_frames = 64;
/// With all its headers a run has to stay below 64 KiB, or the kernel cuts it up early.
constexpr std::size_t max_run_bytes = 65'400;

template <typename Value>
void add_control(msghdr& message, int level, int type, Value value) {
    auto* end = static_cast<std::uint8_t*>(message.msg_control) + message.msg_controllen;
    const cmsghdr header{
        .cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type};
    std::memset(end, 0, CMSG_SPACE(sizeof value));
    std::memcpy(end, &header, sizeof header);
    std::memcpy(end + CMSG_LEN(0), &value, sizeof value);
    message.msg_controllen += CMSG_SPACE(sizeof value);
}

bool travel_alike(const transport::NetworkHeader& one, const transport::NetworkHeader& other) {
    return one.destination == other.destination && one.traffic_class == other.traffic_class &&
           one.hop_limit == other.hop_limit;
}

}  // namespace

UdpOutbox::UdpOutbox(const LocalAddress& local, int roce_socket)
    : local_(local),
      is_v4_(local.ip.is_v4()),
      header_size_(transport::Route({.destination = local.ip}).header_size()),
      ports_(local, roce_socket) {
    next_slot_ = slots_.front().bytes.data();
    for (FrameSlot& slot : std::span(slots_).subspan(1)) free_slots_.push_back(slot.bytes.data());
}

std::uint8_t* UdpOutbox::reserve(std::size_t size, transport::Traffic traffic) {
    const std::size_t limit = traffic == transport::Traffic::data ? room_for_data : capacity;
    if (backlog_.size() >= limit) flush();
    if (backlog_.size() >= limit || size > transport::max_frame_size) return nullptr;
    reserved_size_ = size;
    return next_slot_;
}

void UdpOutbox::commit() {
    const transport::MutableBytes frame(next_slot_, reserved_size_);
    const std::size_t least = header_size_ + transport::layout::bth::size + transport::icrc_size;
    if (frame.size() < least || frame[0] >> 4 != (is_v4_ ? 4 : 6)) return void(++unsent_);
    const auto header = transport::NetworkHeader::from(frame.first(header_size_));
    if (header.source != local_.ip) return void(++unsent_);
    next_slot_ = free_slots_.back();
    free_slots_.pop_back();
    backlog_.push_back(
        {.frame = frame, .header = header, .goes_alone = header.destination.is_multicast()});
}

bool UdpOutbox::flush() {
    if (backlog_.empty()) return true;
    ++round_;
    const transport::Time now = std::chrono::steady_clock::now();
    for (Waiting& waiting : backlog_) {
        waiting.sender = &ports_.sender_for(waiting.header.source_port, now);
    }
    while (const std::size_t count = gather_runs()) {
        const auto outcome = calls_.send(sockets_, std::span(messages_).first(count));
        for (const Run& run : std::span(runs_).first(outcome.count)) finish(run);
        if (outcome.error != 0) settle_failure(runs_[outcome.count], outcome.error);
    }
    const auto is_done = [](const Waiting& waiting) { return waiting.is_done; };
    backlog_.erase(std::remove_if(backlog_.begin(), backlog_.end(), is_done), backlog_.end());
    return backlog_.empty();
}

/// Frames for a full socket stay behind, and let the others pass.
std::size_t UdpOutbox::gather_runs() {
    std::size_t count = 0;
    for (std::size_t next = 0; next < backlog_.size() && count < runs_.size();) {
        Waiting& first = backlog_[next];
        if (first.is_done || first.sender->full_in_round == round_) {
            ++next;
            continue;
        }
        Run& run = runs_[count];
        run.frames = {&first, run_length(next)};
        sockets_[count] = first.sender->socket;
        messages_[count++].msg_hdr = message_for(run);
        next += run.frames.size();
    }
    return count;
}

std::size_t UdpOutbox::run_length(std::size_t first) const {
    const Waiting& leader = backlog_[first];
    if (leader.goes_alone || !leader.sender->can_segment) return 1;
    const std::size_t size = leader.frame.size();
    const std::size_t most = std::min(backlog_.size() - first, max_run_frames);
    std::size_t bytes = size - header_size_;
    std::size_t length = 1;
    while (length < most) {
        const Waiting& next = backlog_[first + length];
        bytes += next.frame.size() - header_size_;
        if (next.frame.size() > size || bytes > max_run_bytes || next.is_done) break;
        if (next.sender != leader.sender || !travel_alike(next.header, leader.header)) break;
        ++length;
        if (next.frame.size() < size) break;
    }
    return length;
}

/// Also makes each ICRC fit the headers that the kernel is going to write.
msghdr UdpOutbox::message_for(Run& run) {
    const Waiting& leader = run.frames.front();
    iovec* const pieces = &pieces_[&leader - backlog_.data()];
    for (std::size_t i = 0; i < run.frames.size(); ++i) {
        const transport::MutableBytes frame = run.frames[i].frame;
        transport::set_source_port(frame, leader.sender->port);
        if (is_v4_) transport::set_identification(frame, static_cast<std::uint16_t>(i));
        pieces[i] = {&frame[header_size_], frame.size() - header_size_};
    }

    run.destination = {leader.header.destination, transport::roce_port, local_.interface};
    msghdr message{.msg_name = &run.destination,
                   .msg_namelen = run.destination.size(),
                   .msg_iov = pieces,
                   .msg_iovlen = run.frames.size(),
                   .msg_control = run.control.data()};
    const int level = is_v4_ ? SOL_IP : SOL_IPV6;
    if (const int traffic_class = leader.header.traffic_class; traffic_class != 0) {
        add_control(message, level, is_v4_ ? IP_TOS : IPV6_TCLASS, traffic_class);
    }
    if (const int hop_limit = leader.header.hop_limit; hop_limit != 0) {
        add_control(message, level, is_v4_ ? IP_TTL : IPV6_HOPLIMIT, hop_limit);
    }
    if (run.frames.size() > 1) {
        add_control(message, SOL_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(pieces->iov_len));
    }
    return message;
}

void UdpOutbox::settle_failure(const Run& run, int error) {
    SourcePorts::Sender& sender = *run.frames.front().sender;
    if (error == EAGAIN) {
        sender.full_in_round = round_;
    } else if (run.frames.size() == 1) {
        if (error == EMSGSIZE) explain_excess(run.frames.front().header.destination);
        finish(run);  // lost, as on any link
        ++unsent_;
    } else {
        // The kernel may object to only one of the frames, or to their being a run.
        for (Waiting& waiting : run.frames) waiting.goes_alone = true;
        if (error == EIO) sender.can_segment = false;  // IPsec, or no checksum offload
    }
}

void UdpOutbox::explain_excess(const transport::IpAddress& destination) {
    if (!too_long_for_.is_news(destination)) return;
    if (const auto mtu = mtu_towards(local_, destination)) warn_of_path_mtu(destination, *mtu);
}

void UdpOutbox::finish(const Run& run) {
    for (Waiting& waiting : run.frames) {
        waiting.is_done = true;
        free_slots_.push_back(waiting.frame.data());
    }
}

}  // namespace softhca::device
