#include "os/descriptor.hpp"

#include "os/hidden_descriptors.hpp"

namespace softhca::os {

Descriptor::Descriptor(int number) : number_(hide(number)) {}

Descriptor::~Descriptor() {
    if (number_ >= 0) discard(number_);
}

int Descriptor::release() {
    return reveal(std::exchange(number_, -1));
}

}  // namespace softhca::os
