#include "device/cm/daemon_session.hpp"

namespace softhca::device::cm {

void DaemonSession::open_fabric(bool has_channels) {
    if (!fabric_ || (!has_channels && fabric_->directory.is_stale()))
        fabric_ = fabric::OpenFabric{fabric::FabricFolder(process_state_.settings())};
}

fabric::DaemonClient& DaemonSession::connect() {
    while (is_connecting_) wait([this] { return !is_connecting_; });
    if (socket() >= 0) return *client_;
    if (process_ == 0) process_ = std::uint64_t{random_()} << 32 | random_();

    // The client is local until it is ready, so that other threads find the session disconnected.
    fabric::DaemonClient client(*fabric_,
                                std::bind_front(&DaemonSession::handshake, this, process_));
    std::exception_ptr failure;
    is_connecting_ = true;
    try {
        const Unlocked unlocked;
        client.connect();
    } catch (const std::exception&) {
        failure = std::current_exception();
    }
    is_connecting_ = false;
    wake_waiters();
    if (failure) std::rethrow_exception(failure);

    client_ = std::move(client);
    const transport::Duration since = process_state_.since().time_since_epoch();
    for (const fabric::Fault& fault : process_state_.settings().faults) {
        send(ipc::ProgramFault{process_state_.seed(), since.count(),
                               fabric::protocol::FaultSpec::of(fault.text)});
    }
    for (const auto& [guid, condition] : conditions_) send(condition);
    return *client_;
}

// This runs without the lock, and reads only what never changes.
void DaemonSession::handshake(std::uint64_t process, fabric::DaemonConnection& daemon) const {
    const fabric::DeviceView& view = process_state_.view();
    const auto request = std::make_unique<ipc::Attach>();  // too large for a small stack
    request->process = process;
    request->process_name = process_state_.faults().process();
    request->network_namespace = view.network_namespace;
    for (const auto& [name, adapter] : view.devices) {
        request->adapters.add(adapter);
        request->device_names.add(fabric::protocol::DeviceName::of(name));
    }
    for (const IpAddress& address : view.local_addresses) request->local_addresses.add(address);
    const fabric::Capture* capture = process_state_.capture();
    daemon.call(*request, capture != nullptr ? capture->file().get() : -1);
    if (view.test_log) daemon.call(ipc::SetTestLog{}, view.test_log->file().get());
}

void DaemonSession::disconnect() {
    if (client_) client_->disconnect();
    client_.reset();
}

void DaemonSession::wait(const std::function<bool()>& is_done) {
    std::unique_lock lock(cm_mutex.native(), std::adopt_lock);
    progress_->wait_for(lock, fabric::daemon_timeout, is_done);
    lock.release();
}

const fabric::Adapter& DaemonSession::adapter_of(const CmId& id) const {
    for (const auto& [name, adapter] : process_state_.view().devices) {
        if (adapter.guid == id.binding.guid) return adapter;
    }
    throw os::Error(EINVAL, "the id has no device yet: bind it to an address, or resolve one");
}

void DaemonSession::report(const ipc::DeviceCondition& condition) {
    send(conditions_[condition.guid] = condition);
}

bool DaemonSession::is_removed(std::uint64_t guid) const {
    return conditions_.contains(guid) && conditions_.at(guid).is_removed != 0;
}

void DaemonSession::reset_in_child() {
    client_.reset();  // disconnect() would change the epoll set that the parent goes on using
    process_ = 0;
    is_connecting_ = false;
    // Destroying the old one would wait for the parent's threads.
    std::construct_at(&progress_, std::in_place);
}

}  // namespace softhca::device::cm
