#include "device/memory/pinning/pin_segment.hpp"

#include <cstring>

#include "device/memory/pinning/ordered_copy.hpp"
#include "os/address_space.hpp"
#include "os/race_detector.hpp"

namespace softhca::device {

bool PinSegment::read(std::uintptr_t address, std::span<std::uint8_t> to) const {
    if (is_safe()) {
        os::race_detector::hide(
            [&] { std::memcpy(to.data(), reinterpret_cast<const void*>(address), to.size()); });
        return true;
    }
    return protection ? os::copy_from_protected(to, address, *protection)
                      : os::try_copy_from(to, address);
}

bool PinSegment::write(std::uintptr_t address, std::span<const std::uint8_t> from) const {
    const auto copy = [&](std::uintptr_t to, std::span<const std::uint8_t> part) {
        return protection ? os::copy_to_protected(to, part, *protection)
                          : os::try_copy_to(to, part);
    };
    if (is_safe()) {
        ordered_copy(address, from);
    } else if (!ordered_copy_with(copy, address, from)) {
        return false;
    }
    note_write(address, from);
    return true;
}

void PinSegment::note_write(std::uintptr_t address, std::span<const std::uint8_t> bytes) const {
    const os::AddressRange target{address, address + bytes.size()};
    if (is_shadowed()) shadow->written = shadow->written | target;
    if (has_backup()) std::memcpy(shadow->shadow_of(target).data(), bytes.data(), bytes.size());
}

}  // namespace softhca::device
