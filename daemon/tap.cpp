#include "daemon/tap.hpp"

#include "fabric/faults/fault_list.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::fabric {

Tap::Tap(EventLoop& loop, const os::Descriptor& folder, device::QpType type)
    : folder_(folder),
      directory_(device::Directory::open_in(folder)),
      hits_(loop, folder, directory_),
      nobody_(type) {}

bool Tap::catch_up() {
    const std::uint64_t edition = directory_.contents().news + 1;
    if (edition != edition_) {
        try {
            fabric_rules_ = device::read_fault_list(folder_);
        } catch (const os::Error& error) {
            os::warn(error.what());
        }
        edition_ = edition;
        is_on_ |= !fabric_rules_.empty();
    }
    return is_on_;
}

void Tap::log_strikes(Program& program, os::Descriptor log) {
    const auto shared = std::make_shared<const device::TestLog>(std::move(log));
    program.log_strikes(shared);
    nobody_.log_strikes(shared);
}

bool Tap::is_removed(Program& program, const device::Adapter& adapter) {
    if (!catch_up()) return false;
    program.follow(fabric_rules_, edition_);
    return program.condition_of(adapter, transport::Time::clock::now()).is_removed;
}

Passage Tap::pass(Program* owner, const device::Adapter& adapter, Transit& transit) {
    Program& program = owner != nullptr ? *owner : nobody_;
    program.follow(fabric_rules_, edition_);
    const Passage passage = program.pass(adapter, transit, transport::Time::clock::now());
    if (passage.is_hit) hits_.count(adapter, device::Counter::injected_faults);
    return passage;
}

}  // namespace softhca::fabric
