#include "fabric/ipc/subscriptions.hpp"

#include "os/error.hpp"
#include "transport/wire/icrc.hpp"

namespace softhca::fabric {

std::uint32_t Subscriptions::tag_of(const transport::IpAddress& group, std::uint64_t port_guid) {
    transport::Icrc crc;
    crc.add(group.bytes);
    crc.add_word(port_guid);
    return crc.value();
}

void Subscriptions::add(std::uint32_t member, std::uint32_t tag) {
    for (std::uint32_t i = 0; i < capacity; ++i) {
        Entry empty{};
        if (!entries_[i].compare_exchange_strong(empty, {member, tag})) continue;
        for (std::uint32_t used = used_; used <= i;) used_.compare_exchange_weak(used, i + 1);
        return;
    }
    throw os::Error(ENOMEM, "the processes of a fabric can have joined ", capacity,
                    " groups in all");
}

void Subscriptions::remove(std::uint32_t member, std::uint32_t tag) {
    for (std::atomic<Entry>& entry : entries_) {
        Entry ours{member, tag};
        if (entry.compare_exchange_strong(ours, {})) return;
    }
}

void Subscriptions::remove_all(std::uint32_t member) {
    for (std::atomic<Entry>& entry : entries_) {
        if (entry.load().member == member) entry = Entry{};
    }
}

}  // namespace softhca::fabric
