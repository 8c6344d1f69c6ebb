#include "daemon/herald.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>

namespace softhca::fabric {

Herald::Herald(const StateFolder& folder)
    : directory_(device::Directory::open_in(folder.descriptor())) {}

void Herald::enlist(int connection, os::Descriptor bell) {
    if (!bell) return;
    fcntl(bell.get(), F_SETFL, O_NONBLOCK);  // the daemon waits for no client
    // One who comes back to a new daemon may have missed something.
    if (directory_.contents().news != 0) eventfd_write(bell.get(), 1);
    bells_[connection] = std::move(bell);
}

std::uint64_t Herald::announce() {
    const std::uint64_t news = ++directory_.contents().news;
    for (const auto& [connection, bell] : bells_) eventfd_write(bell.get(), 1);
    return news;
}

}  // namespace softhca::fabric
