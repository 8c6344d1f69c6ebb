#include "device/cm/manager.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

namespace softhca::device::cm {

Manager::Manager(Attachment& attachment)
    : attachment_(attachment), random_(std::random_device()()), process_(random_()) {}

os::Descriptor Manager::open_channel() {
    const std::lock_guard lock(mutex_);
    if (!is_thread_running_) drop_closed_channels();
    if (!fabric_ || (channels_.empty() && fabric_->directory.is_stale()))
        fabric_ = std::make_shared<const Fabric>(settings_);

    std::array<int, 2> ends{};
    os::check(pipe2(ends.data(), O_CLOEXEC), "cannot create an event channel");
    os::Descriptor reader(ends[0]);
    auto channel = std::make_shared<Channel>(os::Descriptor(ends[1]));
    poller().watch(channel->writer());
    channels_[pipe_of(reader.get())] = std::move(channel);
    return reader;
}

os::Poller& Manager::poller() {
    if (!poller_) {
        poller_.emplace();
        for (const auto& [inode, channel] : channels_) poller_->watch(channel->writer());
    }
    return *poller_;
}

ino_t Manager::pipe_of(int descriptor) {
    struct stat status {};
    os::check(fstat(descriptor, &status), "cannot examine the event channel");
    return status.st_ino;
}

const std::shared_ptr<Channel>& Manager::channel_of(ino_t pipe) {
    const auto found = channels_.find(pipe);
    if (found == channels_.end()) throw os::Error(EINVAL, "the event channel is another process's");
    return found->second;
}

void Manager::drop_closed_channels() {
    poller().wait(std::chrono::nanoseconds(0), [this](int ready) {
        if (!link_ || ready != link_->socket()) drop_if_closed(ready);
    });
}

void Manager::drop_if_closed(int writer) {
    // Another thread may have dropped it since it was reported, and the number may be anything now.
    struct stat status {};
    const auto found =
        fstat(writer, &status) == 0 ? channels_.find(status.st_ino) : channels_.end();
    if (found == channels_.end()) return;
    Channel& channel = *found->second;
    if (channel.writer() != writer || !channel.is_closed()) return;
    while (!channel.ids().empty()) remove_id(*ids_.find(*channel.ids().begin()));
    poller().forget(writer);
    channels_.erase(found);
}

Identifier& Manager::add_id(Channel& channel, Serial serial) {
    Identifier& id = ids_.add();
    id.serial = serial;
    id.channel = &channel;
    id.starting_psn = random_() & 0xffffff;
    try {
        channel.ids().insert(id.handle);
        by_serial_[serial] = &id;
    } catch (const std::bad_alloc&) {
        remove_id(id);
        throw;
    }
    return id;
}

Identifier* Manager::find_id(Serial serial) {
    const auto found = by_serial_.find(serial);
    return found != by_serial_.end() ? found->second : nullptr;
}

void Manager::remove_id(Identifier& id) {
    if (id.is_known_to_daemon) tell_daemon(Step{.id = id.serial, .action = Step::Action::release});
    if (id.claim) granted_->notify_all();
    for (const Handle join : id.joins) joins_.remove(join);
    id.channel->ids().erase(id.handle);
    by_serial_.erase(id.serial);
    ids_.remove(id.handle);
}

void Manager::post(Identifier& id, Event event) {
    event.id = event.owner = id.handle;
    event.is_datagram = id.is_datagram();
    if (!event.join) event.uid = id.uid;
    // As with the kernel, time-wait does not end before the program has let go of the connection.
    const bool is_early = event.type == EventType::time_wait_exit && !id.has_disconnected;
    if (id.uid == 0 || is_early) return id.held_events.push_back(event);
    id.channel->push(event);
}

void Manager::release_held_events(Identifier& id) {
    for (const Event& event : std::exchange(id.held_events, {})) post(id, event);
}

const Adapter& Manager::adapter_of(const Identifier& id) const {
    for (const View::Device& device : view_.devices) {
        if (device.adapter.guid == id.binding.guid) return device.adapter;
    }
    throw os::Error(EINVAL, "the id has no device yet: bind it to an address, or resolve one");
}

}  // namespace softhca::device::cm
