#include "device/link/udp/udp_rx.hpp"

#include <netinet/udp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "os/direct_syscall.hpp"
#include "os/error.hpp"
#include "transport/wire/reframe.hpp"

namespace softhca::device {
namespace {

/// A delayed acknowledgement travels behind the reply, at the end of its message. It is delivered
/// first all the same, so that a request completes before its reply does, as on hardware.
transport::Bytes ack_behind_requests(transport::Bytes message, std::size_t segment_size) {
    using namespace transport;
    if (message.size() <= segment_size) return {};
    const auto opcode_at = [&](std::size_t at) { return static_cast<Opcode>(message[at] & 0x1f); };
    const std::size_t last = (message.size() - 1) / segment_size * segment_size;
    if (opcode_at(last) != Opcode::acknowledge) return {};
    for (std::size_t at = 0; at < last; at += segment_size) {
        if (opcodes::responses.contains(opcode_at(at))) return {};
    }
    return message.subspan(last);
}

}  // namespace

UdpRx::UdpRx(const LocalAddress& local, int roce_socket)
    : local_(local),
      roce_socket_(roce_socket),
      epoll_(os::check(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set")) {
    watch(roce_socket, nullptr);
    for (std::size_t i = 0; i < max_messages; ++i) reset_message(i);
}

std::size_t UdpRx::receive(std::span<transport::Bytes> frames) {
    if (rest_.empty() && opened_ == fetched_) fetch();
    const std::size_t max_count = std::min(frames.size(), slots_.size());
    has_checked_icrcs_ = true;
    std::size_t count = 0;
    for (; count < max_count; ++count) {
        if (rest_.empty()) {
            if (opened_ == fetched_) break;
            open_next_message();
        }
        const auto frame = transport::rebuild_frame(header_, next_datagram(), slots_[count].data());
        frames[count] = frame.bytes;
        has_checked_icrcs_ &= frame.is_icrc_checked;
    }
    return count;
}

transport::Bytes UdpRx::next_datagram() {
    if (!early_ack_.empty()) return std::exchange(early_ack_, {});
    const transport::Bytes datagram = rest_.first(std::min(rest_.size(), segment_size_));
    rest_ = rest_.subspan(datagram.size());
    return datagram;
}

void UdpRx::fetch() {
    // An empty poll of epoll takes half as long as one of the socket, but a frame then costs both
    // calls. So only an idle port asks epoll first.
    const bool is_idle = ++empty_fetches_ > idle_after_fetches;
    if (!is_idle && !has_groups_.load(std::memory_order_relaxed)) {
        return fetch_from(roce_socket_, local_.ip);
    }

    // epoll reports the ready sockets in turn. libc's wrapper would be a cancellation point.
    const os::LockGuard lock(groups_lock_);
    epoll_event ready{};
    if (os::direct_syscall(SYS_epoll_pwait, epoll_.get(), &ready, 1, 0, 0, 0) != 1) return;
    if (const auto* group = static_cast<GroupSockets::value_type*>(ready.data.ptr)) {
        fetch_from(group->second.get(), group->first);
    } else {
        fetch_from(roce_socket_, local_.ip);
    }
}

void UdpRx::fetch_from(int socket, const transport::IpAddress& destination) {
    // Asking for more than is there costs time, so a batch follows only a fetch that found some.
    const std::size_t batch =
        std::clamp<std::size_t>(fetch_size / (message_size_ + 1), 2, max_messages);
    const std::size_t wanted = empty_fetches_ > 1 ? 1 : batch;
    // libc's wrapper would be a cancellation point.
    const long count =
        os::direct_syscall(SYS_recvmmsg, socket, messages_.data(), wanted, MSG_DONTWAIT, 0);
    if (count <= 0) return;
    fetched_ = count;
    opened_ = empty_fetches_ = 0;
    message_size_ =
        std::ranges::max(std::span(messages_).first(fetched_), {}, &mmsghdr::msg_len).msg_len;
    header_.destination = destination;
}

void UdpRx::open_next_message() {
    const Buffer& buffer = buffers_[opened_];
    msghdr& message = messages_[opened_].msg_hdr;
    rest_ = transport::Bytes(buffer.bytes).first(messages_[opened_].msg_len);
    segment_size_ = rest_.size();
    header_.source = buffer.source.ip();
    header_.source_port = buffer.source.port();

    for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr;
         item = CMSG_NXTHDR(&message, item)) {
        const auto is = [item](int level, int type) {
            return item->cmsg_level == level && item->cmsg_type == type;
        };
        int value = *CMSG_DATA(item);  // IP_TOS comes as one byte
        if (item->cmsg_len == CMSG_LEN(sizeof value)) {
            std::memcpy(&value, CMSG_DATA(item), sizeof value);
        }
        if (is(SOL_IP, IP_TOS) || is(SOL_IPV6, IPV6_TCLASS)) {
            header_.traffic_class = static_cast<std::uint8_t>(value);
        } else if (is(SOL_IP, IP_TTL) || is(SOL_IPV6, IPV6_HOPLIMIT)) {
            header_.hop_limit = static_cast<std::uint8_t>(value);
        } else if (is(SOL_UDP, UDP_GRO) && value > 0) {
            segment_size_ = value;
        }
    }
    early_ack_ = ack_behind_requests(rest_, segment_size_);
    rest_ = rest_.first(rest_.size() - early_ack_.size());
    reset_message(opened_++);
}

void UdpRx::reset_message(std::size_t index) {
    Buffer& buffer = buffers_[index];
    buffer.vector = {buffer.bytes.data(), buffer.bytes.size()};
    messages_[index].msg_hdr = {.msg_name = &buffer.source,
                                .msg_namelen = sizeof buffer.source,
                                .msg_iov = &buffer.vector,
                                .msg_iovlen = 1,
                                .msg_control = buffer.control.data(),
                                .msg_controllen = buffer.control.size()};
}

void UdpRx::watch(int socket, GroupSockets::value_type* group) {
    epoll_event event{EPOLLIN, {group}};
    os::check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event), "cannot watch a UDP socket");
}

void UdpRx::join(const transport::IpAddress& group) {
    // epoll stores the entry's address, which merge() preserves. If watch() throws, `groups_` is
    // unchanged.
    GroupSockets fresh;
    auto& entry = *fresh.emplace(group, open_group_socket(local_, group)).first;
    const os::LockGuard lock(groups_lock_);
    if (groups_.contains(group)) return;
    watch(entry.second.get(), &entry);
    groups_.merge(fresh);
    has_groups_ = true;
}

void UdpRx::leave(const transport::IpAddress& group) {
    os::UniqueLock lock(groups_lock_);
    const GroupSockets::node_type entry = groups_.extract(group);
    if (!entry) return;
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, entry.mapped().get(), nullptr);
    has_groups_ = !groups_.empty();
    lock.unlock();
    // Closing the socket would not leave the group while a forked child still has it open.
    change_membership(entry.mapped().get(), MCAST_LEAVE_GROUP, local_, group);
    missed_of_former_groups_ += drops_at(entry.mapped().get());
}

std::uint64_t UdpRx::missed() const {
    std::uint64_t all = missed_of_former_groups_ + drops_at(roce_socket_);
    for (const auto& [group, socket] : groups_) all += drops_at(socket.get());
    return all;
}

}  // namespace softhca::device
