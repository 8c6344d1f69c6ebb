#include "device/port/polling_request.hpp"

#include <fcntl.h>

namespace softhca::device {

PollingRequest::Share PollingRequest::share(const fabric::Membership& member,
                                            std::uint64_t port_guid) noexcept try {
    const os::LockGuard guard(lock_);
    if (Share standing = file_.lock()) return standing;
    Share file = std::make_shared<os::Descriptor>(openat(member.folder().state().get(),
                                                         fabric::port_lock_name(port_guid).c_str(),
                                                         O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    struct flock whole_file = {.l_type = F_RDLCK};
    if (!*file || fcntl(file->get(), F_OFD_SETLK, &whole_file) < 0) return nullptr;
    file_ = file;
    // A call on its socket wakes the owner, which looks for requests each time that it wakes.
    member.connect_to(fabric::port_socket_name(port_guid));
    return file;
} catch (const std::exception&) {
    return nullptr;
}

bool is_polling_requested(const os::Descriptor& lock_file) {
    struct flock whole_file = {.l_type = F_WRLCK};
    return fcntl(lock_file.get(), F_OFD_GETLK, &whole_file) == 0 && whole_file.l_type != F_UNLCK;
}

}  // namespace softhca::device
