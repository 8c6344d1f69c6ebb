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

/// Linux's UDP_MAX_SEGMENTS, which newer kernels have raised to 128.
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

bool have_same_route(const transport::NetworkHeader& one, const transport::NetworkHeader& other) {
    return one.destination == other.destination && one.traffic_class == other.traffic_class &&
           one.hop_limit == other.hop_limit;
}

}  // namespace

UdpTx::UdpTx(const LocalAddress& local, int roce_socket, Clock clock)
    : clock_(clock),
      local_(local),
      is_v4_(local.ip.is_v4()),
      header_size_(transport::Route({.destination = local.ip}).header_size()),
      ports_(local, roce_socket) {
    next_slot_ = slots_.front().data();
    for (FrameBuffer& slot : std::span(slots_).subspan(1)) free_slots_.push_back(slot.data());
}

std::uint8_t* UdpTx::reserve(std::size_t size, transport::Traffic traffic) {
    const std::size_t limit = traffic == transport::Traffic::data ? data_capacity : capacity;
    if (backlog_.size() >= limit) flush();
    if (backlog_.size() >= limit || size > transport::max_frame_size) return nullptr;
    reserved_size_ = size;
    return next_slot_;
}

void UdpTx::commit() {
    const transport::MutableBytes frame(next_slot_, reserved_size_);
    const std::size_t min_size = header_size_ + transport::layout::bth::size + transport::icrc_size;
    if (frame.size() < min_size || frame[0] >> 4 != (is_v4_ ? 4 : 6)) return void(++unsent_);
    const auto header = transport::NetworkHeader::from(frame.first(header_size_));
    if (header.source != local_.ip) return void(++unsent_);
    next_slot_ = free_slots_.back();
    free_slots_.pop_back();
    backlog_.push_back(
        {.frame = frame, .header = header, .is_sent_alone = header.destination.is_multicast()});
}

bool UdpTx::flush() {
    if (backlog_.empty()) return true;
    ++flush_count_;
    const transport::Time now = clock_.now();
    for (Pending& pending : backlog_) {
        pending.sender = &ports_.sender_for(pending.header.source_port, now);
    }
    while (const std::size_t count = gather_runs()) {
        const auto result = calls_.send(sockets_, std::span(messages_).first(count));
        for (const Run& run : std::span(runs_).first(result.count)) finish(run);
        if (result.error != 0) handle_failure(runs_[result.count], result.error);
    }
    backlog_.erase(std::remove_if(backlog_.begin(), backlog_.end(), std::mem_fn(&Pending::is_done)),
                   backlog_.end());
    return backlog_.empty();
}

/// Frames for a full socket stay in the backlog, and the others overtake them.
std::size_t UdpTx::gather_runs() {
    std::size_t count = 0;
    for (std::size_t next = 0; next < backlog_.size() && count < runs_.size();) {
        Pending& first = backlog_[next];
        if (first.is_done || first.sender->full_in_flush == flush_count_) {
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

std::size_t UdpTx::run_length(std::size_t first) const {
    const Pending& head = backlog_[first];
    if (head.is_sent_alone || !head.sender->can_segment) return 1;
    const std::size_t size = head.frame.size();
    const std::size_t max_length = std::min(backlog_.size() - first, max_run_frames);
    std::size_t bytes = size - header_size_;
    std::size_t length = 1;
    while (length < max_length) {
        const Pending& next = backlog_[first + length];
        bytes += next.frame.size() - header_size_;
        if (next.frame.size() > size || bytes > max_run_bytes || next.is_done) break;
        if (next.sender != head.sender || !have_same_route(next.header, head.header)) break;
        ++length;
        if (next.frame.size() < size) break;
    }
    return length;
}

/// Also updates each ICRC for the source port and the identification that the kernel will write.
msghdr UdpTx::message_for(Run& run) {
    const Pending& head = run.frames.front();
    iovec* const iovecs = &iovecs_[&head - backlog_.data()];
    for (std::size_t i = 0; i < run.frames.size(); ++i) {
        const transport::MutableBytes frame = run.frames[i].frame;
        transport::set_source_port(frame, head.sender->port);
        if (is_v4_) transport::set_identification(frame, static_cast<std::uint16_t>(i));
        iovecs[i] = {&frame[header_size_], frame.size() - header_size_};
    }

    run.destination = {head.header.destination, transport::roce_port, local_.interface};
    msghdr message{.msg_name = &run.destination,
                   .msg_namelen = run.destination.size(),
                   .msg_iov = iovecs,
                   .msg_iovlen = run.frames.size(),
                   .msg_control = run.control.data()};
    const int level = is_v4_ ? SOL_IP : SOL_IPV6;
    if (const int traffic_class = head.header.traffic_class; traffic_class != 0) {
        add_control(message, level, is_v4_ ? IP_TOS : IPV6_TCLASS, traffic_class);
    }
    if (const int hop_limit = head.header.hop_limit; hop_limit != 0) {
        add_control(message, level, is_v4_ ? IP_TTL : IPV6_HOPLIMIT, hop_limit);
    }
    if (run.frames.size() > 1) {
        add_control(message, SOL_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(iovecs->iov_len));
    }
    return message;
}

void UdpTx::handle_failure(const Run& run, int error) {
    SourcePorts::Sender& sender = *run.frames.front().sender;
    if (error == EAGAIN) {
        sender.full_in_flush = flush_count_;
    } else if (run.frames.size() == 1) {
        if (error == EMSGSIZE) warn_of_too_long(run.frames.front().header.destination);
        finish(run);  // lost, as on any link
        ++unsent_;
    } else {
        // The error may concern only one of the frames, or GSO itself, so they are tried singly.
        for (Pending& pending : run.frames) pending.is_sent_alone = true;
        // Linux's udp_send_skb() refuses GSO with EIO under IPsec, or without checksum offload.
        if (error == EIO) sender.can_segment = false;
    }
}

void UdpTx::warn_of_too_long(const transport::IpAddress& destination) {
    if (!too_long_for_.should_log(destination)) return;
    if (const auto mtu = mtu_towards(local_, destination)) warn_of_path_mtu(destination, *mtu);
}

void UdpTx::finish(const Run& run) {
    for (Pending& pending : run.frames) {
        pending.is_done = true;
        free_slots_.push_back(pending.frame.data());
    }
}

}  // namespace softhca::device
