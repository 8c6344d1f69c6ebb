#include "os/unix_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <vector>

#include "os/child_task.hpp"
#include "os/error.hpp"

namespace softhca::os {
namespace {

/// Calls bind or connect, for a name within a folder. Returns 0 or the errno.
int use_name(long call, const Descriptor& socket, const Descriptor& folder, std::string_view name) {
    // An address is a path, and these calls have no variant that takes an open folder.
    const std::string link = text("/proc/thread-self/fd/", folder.get(), '/');
    const bool has_link = faccessat(AT_FDCWD, link.c_str(), F_OK, 0) == 0 || errno != ENOENT;
    sockaddr_un address{AF_UNIX, {}};
    text(has_link ? link : "", name).copy(address.sun_path, sizeof address.sun_path - 1);
    const auto make_call = [&] {
        return syscall(call, socket.get(), &address, sizeof address) < 0 ? errno : 0;
    };
    if (has_link) return make_call();
    // After chroot. The working folder is the program's, so a child has to enter ours.
    return run_in_child([&] { return fchdir(folder.get()) < 0 ? errno : make_call(); });
}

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
    const std::string file(name);
    unlinkat(folder.get(), file.c_str(), 0);
    errno = use_name(SYS_bind, listener, folder, name);
    check(-errno, "cannot create socket ", name);
    check(fchmodat(folder.get(), file.c_str(), 0666, 0), "cannot open up socket ", name);
    check(listen(listener.get(), SOMAXCONN), "cannot listen on socket ", name);
    return listener;
}

Descriptor connect_in(const Descriptor& folder, std::string_view name) {
    Descriptor connection = message_socket();
    errno = use_name(SYS_connect, connection, folder, name);
    if (errno == ENOENT || errno == ECONNREFUSED) return {};
    check(-errno, "cannot connect to socket ", name);
    return connection;
}

Descriptor accept_from(const Descriptor& listener) {
    const int number = accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (number < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return {};
    return Descriptor(check(number, "cannot accept a connection"));
}

void refuse_waiting(const Descriptor& listener) {
    // Refusing takes a descriptor too. A child can free one without the program's noticing, and
    // without another thread taking it first.
    run_in_child([&] {
        const int number = listener.get() == 0 ? 1 : 0;
        for (int refused = 0; refused <= SOMAXCONN; ++refused) {
            syscall(SYS_close, number);
            if (syscall(SYS_accept4, listener.get(), nullptr, nullptr, 0) < 0) break;
        }
        return 0;
    });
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
