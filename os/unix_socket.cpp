#include "os/unix_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <vector>

#include "os/error.hpp"

namespace softhca::os {
namespace {

struct SocketAddress : sockaddr_un {
    SocketAddress(const Descriptor& folder, std::string_view name) : sockaddr_un{AF_UNIX, {}} {
        text("/proc/self/fd/", folder.get(), '/', name).copy(sun_path, sizeof sun_path - 1);
    }
    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(this); }
};

Descriptor message_socket() {
    return Descriptor(check(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                            "cannot create a socket"));
}

/// A message header with room for one descriptor.
struct Envelope {
    Envelope(void* data, std::size_t size) : part{data, size} {}

    iovec part;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{nullptr, 0, &part, 1, control.data(), control.size(), 0};
};

}  // namespace

Descriptor listen_in(const Descriptor& folder, std::string_view name) {
    Descriptor listener = message_socket();
    const SocketAddress address(folder, name);
    unlink(address.sun_path);
    check(bind(listener.get(), address.get(), sizeof address), "cannot create socket ", name);
    check(chmod(address.sun_path, 0666), "cannot open up socket ", name);
    check(listen(listener.get(), SOMAXCONN), "cannot listen on socket ", name);
    return listener;
}

Descriptor connect_in(const Descriptor& folder, std::string_view name) {
    Descriptor connection = message_socket();
    const SocketAddress address(folder, name);
    const int result = connect(connection.get(), address.get(), sizeof address);
    if (result < 0 && (errno == ENOENT || errno == ECONNREFUSED)) return {};
    check(result, "cannot connect to socket ", name);
    return connection;
}

Descriptor accept_from(const Descriptor& listener) {
    const int number = accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (number < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return {};
    return Descriptor(check(number, "cannot accept a connection"));
}

Transfer send_message(int socket, std::span<const std::uint8_t> message, int attachment) {
    Envelope envelope(const_cast<std::uint8_t*>(message.data()), message.size());
    if (attachment >= 0) {
        cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof attachment);
        std::memcpy(CMSG_DATA(rights), &attachment, sizeof attachment);
    } else {
        envelope.header.msg_controllen = 0;
    }
    if (sendmsg(socket, &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0) return Transfer::done;
    return errno == EAGAIN ? Transfer::would_block : Transfer::closed;
}

Received receive_message(int socket, std::span<std::uint8_t> buffer) {
    Envelope envelope(buffer.data(), buffer.size());
    constexpr int flags = MSG_CMSG_CLOEXEC | MSG_DONTWAIT | MSG_TRUNC;
    ssize_t size = recvmsg(socket, &envelope.header, flags);
    // A peer that left without reading is reported once, ahead of the messages that it did send.
    if (size < 0 && errno == ECONNRESET) size = recvmsg(socket, &envelope.header, flags);
    if (size < 0) return {errno == EAGAIN ? Transfer::would_block : Transfer::closed};

    Received received{size > 0 ? Transfer::done : Transfer::closed, static_cast<std::size_t>(size)};
    const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
        for (const int number : numbers) received.attachment = Descriptor(number);
    }
    return received;
}

}  // namespace softhca::os
