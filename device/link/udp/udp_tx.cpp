#include "device/link/udp/udp_tx.hpp"

#include <netinet/udp.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "device/link/path_mtu.hpp"
#include "device/link/udp/socket_group.hpp"
#include "transport/wire/layout.hpp"
#include "transport/wire/reframe.hpp"

namespace softhca::device {
namespace {

/// Linux's UDP_MAX_SEGMENTS, which newer kernels have raised to 128.
constexpr std::size_t max_run_frames = 64;
/// With all its headers a run has to stay below 64 KiB, or the kernel cuts it up early.
constexpr std::size_t max_run_bytes = 65'400;
/// This leaves room for the first frame's headers, and aligns the payload behind its BTH.
constexpr std::size_t first_datagram_offset = 64 - transport::layout::bth::size;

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

}  // namespace

transport::MutableBytes UdpTx::Run::datagram(std::size_t index) const {
    const transport::MutableBytes rest = bytes.subspan(index * segment_size);
    return rest.first(std::min(rest.size(), segment_size));
}

UdpTx::UdpTx(const LocalAddress& local, int roce_socket, Clock clock)
    : clock_(clock),
      local_(local),
      is_v4_(local.ip.is_v4()),
      header_size_(transport::Route({.destination = local.ip}).header_size()),
      ports_(local, roce_socket) {
    end_ = &buffer_[first_datagram_offset];
}

// Collecting frames

std::uint8_t* UdpTx::reserve(std::size_t size, transport::Traffic traffic) {
    const std::size_t limit = traffic == transport::Traffic::data ? data_capacity : capacity;
    // A long burst is best cut where a new run begins anyway.
    const bool is_good_cut =
        frames_ >= data_capacity / 2 && size > header_size_ + runs_.back().segment_size;
    if (frames_ >= limit || is_good_cut) flush();
    if (frames_ >= limit || size > transport::max_frame_size) return nullptr;
    reserved_size_ = size;
    return end_ - header_size_;
}

void UdpTx::commit() {
    const bool is_added = add_to_runs({end_ - header_size_, reserved_size_});
    restore_covered_bytes();
    if (!is_added) return void(++unsent_);
    ++frames_;
    end_ += reserved_size_ - header_size_;
    save_covered_bytes();
}

bool UdpTx::add_to_runs(transport::MutableBytes frame) {
    const std::size_t min_size = header_size_ + transport::layout::bth::size + transport::icrc_size;
    if (frame.size() < min_size || frame[0] >> 4 != (is_v4_ ? 4 : 6)) return false;
    const transport::MutableBytes datagram = frame.subspan(header_size_);
    if (extends_last_run(frame)) {
        Run& run = runs_.back();
        run.bytes = {run.bytes.data(), run.bytes.size() + datagram.size()};
        ++run.frames;
        return true;
    }
    const auto header = transport::NetworkHeader::from(frame.first(header_size_));
    if (header.source != local_.ip) return false;
    std::memcpy(last_header_.data(), frame.data(), last_header_.size());
    runs_.push_back({.header = header, .bytes = datagram, .segment_size = datagram.size()});
    return true;
}

bool UdpTx::extends_last_run(transport::Bytes frame) const {
    if (runs_.empty() || runs_.back().sender != nullptr) return false;  // it has been tried
    const Run& run = runs_.back();
    const transport::Bytes datagram = frame.subspan(header_size_);
    const bool fits =
        datagram.size() <= run.segment_size && run.bytes.size() == run.frames * run.segment_size &&
        run.frames < max_run_frames && run.bytes.size() + datagram.size() <= max_run_bytes;
    // A run may arrive whole, and then goes to the socket of its first frame.
    if (!fits || SocketGroup::block_of(datagram) != SocketGroup::block_of(run.bytes) ||
        run.header.destination.is_multicast())
        return false;
    return std::memcmp(frame.data(), last_header_.data(), header_size_) == 0 ||
           transport::NetworkHeader::from(frame.first(header_size_)) == run.header;
}

void UdpTx::save_covered_bytes() {
    std::memcpy(covered_.data(), end_ - covered_.size(), covered_.size());
}

void UdpTx::restore_covered_bytes() {
    std::memcpy(end_ - covered_.size(), covered_.data(), covered_.size());
}

// Sending them

bool UdpTx::flush() {
    if (runs_.empty()) return true;
    restore_covered_bytes();  // a frame may have been begun, and not committed
    ++flush_count_;
    const transport::Time now = clock_.now();
    for (Run& run : runs_) run.sender = &ports_.sender_for(run.header.source_port, now);
    while (const std::size_t count = gather_messages()) {
        const std::span batch = std::span(messages_).first(count);
        for (const Message& message : batch) toggle_icrcs(*message.run);
        const auto result = calls_.send(sockets_, std::span(headers_).first(count));
        for (const Message& sent : batch.first(result.count)) sent.run->bytes = {};
        for (const Message& left : batch.subspan(result.count)) toggle_icrcs(*left.run);
        if (result.error != 0) handle_failure(*batch[result.count].run, result.error);
    }
    forget_sent_runs();
    return runs_.empty();
}

/// Runs for a full socket stay behind, and the others overtake them.
std::size_t UdpTx::gather_messages() {
    std::size_t count = 0;
    for (Run& run : runs_) {
        if (run.bytes.empty() || run.sender->full_in_flush == flush_count_) continue;
        sockets_[count] = run.sender->socket;
        headers_[count].msg_hdr = describe(messages_[count], run);
        if (++count == messages_.size()) break;
    }
    return count;
}

msghdr UdpTx::describe(Message& message, Run& run) const {
    message.run = &run;
    message.vector = {run.bytes.data(), run.bytes.size()};
    message.destination = {run.header.destination, transport::roce_port, local_.interface};
    msghdr header{.msg_name = &message.destination,
                  .msg_namelen = message.destination.size(),
                  .msg_iov = &message.vector,
                  .msg_iovlen = 1,
                  .msg_control = message.control.data()};
    const int level = is_v4_ ? SOL_IP : SOL_IPV6;
    if (const int traffic_class = run.header.traffic_class; traffic_class != 0) {
        add_control(header, level, is_v4_ ? IP_TOS : IPV6_TCLASS, traffic_class);
    }
    const int hop_limit = run.header.hop_limit;
    const bool is_set_on_socket =
        hop_limit == transport::default_hop_limit && !run.header.destination.is_multicast();
    if (hop_limit != 0 && !is_set_on_socket) {
        add_control(header, level, is_v4_ ? IP_TTL : IPV6_HOPLIMIT, hop_limit);
    }
    if (run.frames > 1) {
        add_control(header, SOL_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(run.segment_size));
    }
    return header;
}

/// Adapts the ICRCs to the source port and the identifications that the kernel will write. A second
/// call undoes that.
void UdpTx::toggle_icrcs(const Run& run) const {
    const auto port_change = static_cast<std::uint16_t>(run.header.source_port ^ run.sender->port);
    for (std::size_t i = 0; i < run.frames; ++i) {
        const auto change = static_cast<std::uint16_t>(run.header.identification ^ i);
        if (is_v4_) transport::flip_identification(run.datagram(i), change);
        if (port_change != 0) transport::flip_source_port(run.datagram(i), port_change);
    }
}

void UdpTx::handle_failure(Run& run, int error) {
    if (error == EAGAIN) {
        run.sender->full_in_flush = flush_count_;
    } else if (run.frames == 1) {
        if (error == EMSGSIZE) warn_of_too_long(run.header.destination);
        run.bytes = {};  // lost, as on any link
        ++unsent_;
    } else {
        // The error may concern only one of the frames, or GSO itself, which Linux refuses under
        // IPsec or without checksum offload. So the frames are tried singly.
        split(run);
    }
}

void UdpTx::split(Run& run) {
    const Run whole = run;
    const auto first = runs_.begin() + (&run - runs_.data());
    runs_.insert(first + 1, whole.frames - 1, whole);
    for (std::size_t i = 0; i < whole.frames; ++i) {
        Run& single = (&run)[i];
        single.bytes = whole.datagram(i);
        single.frames = 1;
    }
}

void UdpTx::warn_of_too_long(const transport::IpAddress& destination) {
    if (!too_long_for_.should_log(destination)) return;
    if (const auto mtu = mtu_towards(local_, destination)) warn_of_path_mtu(destination, *mtu);
}

/// Also moves the remaining ones to the start of the buffer.
void UdpTx::forget_sent_runs() {
    const auto is_sent = [](const Run& run) { return run.bytes.empty(); };
    runs_.erase(std::remove_if(runs_.begin(), runs_.end(), is_sent), runs_.end());
    frames_ = 0;
    end_ = &buffer_[first_datagram_offset];
    for (Run& run : runs_) {
        if (run.bytes.data() != end_) std::memmove(end_, run.bytes.data(), run.bytes.size());
        run.bytes = {end_, run.bytes.size()};
        end_ += run.bytes.size();
        frames_ += run.frames;
    }
    save_covered_bytes();
}

}  // namespace softhca::device
