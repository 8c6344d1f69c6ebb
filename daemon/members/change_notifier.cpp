#include "daemon/members/change_notifier.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>

namespace softhca::daemon {

void ChangeNotifier::add(int connection, os::Descriptor eventfd) {
    if (!eventfd) return;
    fcntl(eventfd.get(), F_SETFL, O_NONBLOCK);  // the daemon must never block on a client
    // A member that reconnects to a new daemon may have missed a change.
    if (directory_.contents().config_generation != 0) eventfd_write(eventfd.get(), 1);
    eventfds_[connection] = std::move(eventfd);
}

std::uint64_t ChangeNotifier::notify() {
    const std::uint64_t generation = ++directory_.contents().config_generation;
    for (const auto& [connection, eventfd] : eventfds_) eventfd_write(eventfd.get(), 1);
    return generation;
}

}  // namespace softhca::daemon
