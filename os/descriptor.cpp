#include "os/descriptor.hpp"

#include <fcntl.h>

#include <algorithm>
#include <vector>

#include "os/hidden_descriptors.hpp"

namespace softhca::os {

Descriptor::Descriptor(int number) : number_(hide(number)) {}

Descriptor::~Descriptor() {
    if (number_ >= 0) discard(number_);
}

int Descriptor::release() {
    return reveal(std::exchange(number_, -1));
}

Descriptor Descriptor::duplicate() const {
    return Descriptor(fcntl(number_, F_DUPFD_CLOEXEC, 0));
}

// Each copy is checked, since one may succeed after another has failed if a thread closes a file.
bool has_room_for_descriptors(std::size_t count, const Descriptor& any) {
    std::vector<Descriptor> copies(count);
    std::ranges::generate(copies, [&] { return any.duplicate(); });
    return std::ranges::all_of(copies, &Descriptor::operator bool);
}

}  // namespace softhca::os
