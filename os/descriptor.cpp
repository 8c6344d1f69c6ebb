#include "os/descriptor.hpp"

#include <unistd.h>

#include <cerrno>

#include "os/thread.hpp"

namespace softhca::os {

Descriptor::Descriptor(int number) : number_(number) {}

Descriptor::~Descriptor() {
    if (number_ < 0) return;
    const int saved = errno;
    const NoCancellation no_cancellation;
    close(release());
    errno = saved;
}

int Descriptor::release() {
    return std::exchange(number_, -1);
}

}  // namespace softhca::os
