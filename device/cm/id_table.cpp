#include "device/cm/id_table.hpp"

#include <sys/stat.h>

namespace softhca::device::cm {

ino_t pipe_of(int descriptor) {
    struct stat status {};
    os::check(fstat(descriptor, &status), "cannot examine the event channel");
    return status.st_ino;
}

os::Descriptor IdTable::add_channel(os::Poller& poller) {
    os::Pipe pipe = os::make_pipe(0, "cannot create an event channel");
    auto channel = std::make_shared<Channel>(std::move(pipe.writer));
    poller.watch(channel->writer());
    channels_[pipe_of(pipe.reader.get())] = std::move(channel);
    return std::move(pipe.reader);
}

const std::shared_ptr<Channel>& IdTable::channel_of(ino_t pipe) const {
    const auto found = channels_.find(pipe);
    if (found == channels_.end()) throw os::Error(EINVAL, "the event channel is another process's");
    return found->second;
}

void IdTable::drop_if_closed(int descriptor, os::Poller& poller) {
    // Another thread may have dropped the channel since it was reported, and the number reused.
    struct stat status {};
    if (fstat(descriptor, &status) < 0 || !channels_.contains(status.st_ino)) return;
    Channel& channel = *channel_of(status.st_ino);
    if (channel.writer() != descriptor || !channel.is_closed()) return;
    while (!channel.ids().empty()) remove(*find(*channel.ids().begin()));
    poller.forget(descriptor);
    channels_.erase(status.st_ino);
}

CmId& IdTable::add(Channel& channel, ipc::Serial serial) {
    const std::uint32_t starting_psn = random_() & 0xffffff;
    CmId& id = ids_.add({.serial = serial, .channel = &channel, .starting_psn = starting_psn});
    try {
        channel.ids().insert(id.handle);
        by_serial_[serial] = &id;
    } catch (const std::bad_alloc&) {
        remove(id);
        throw;
    }
    return id;
}

CmId* IdTable::find_by_serial(ipc::Serial serial) const {
    const auto found = by_serial_.find(serial);
    return found != by_serial_.end() ? found->second : nullptr;
}

void IdTable::remove(CmId& id) {
    if (id.is_known_to_daemon) daemon_.send(ipc::CmCommand{id.serial, Action::release});
    if (id.pending_bind) daemon_.wake_waiters();
    for (const Handle join : id.joins) joins_.remove(join);
    id.channel->ids().erase(id.handle);
    by_serial_.erase(id.serial);
    ids_.remove(id.handle);
}

}  // namespace softhca::device::cm
