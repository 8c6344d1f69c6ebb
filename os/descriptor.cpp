#include "os/descriptor.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace softhca::os {

Descriptor::Descriptor(int number) : number_(number) {}

Descriptor::~Descriptor() {
    if (number_ < 0) return;
    const int saved = errno;
    syscall(SYS_close, release());  // close() is a cancellation point, and a destructor must not be
    errno = saved;
}

int Descriptor::release() {
    return std::exchange(number_, -1);
}

}  // namespace softhca::os
