#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "device/context/key_table.hpp"
#include "device/context/process_state.hpp"
#include "device/events.hpp"
#include "os/lent_descriptor.hpp"

namespace softhca::device {

constexpr std::uint32_t bytes_of(ibv_mtu mtu) {
    return 128U << mtu;
}

/// An open device. It outlives the objects made on it.
class Context {
public:
    Context(Attachment& attachment, const View::Device& device);
    Context(const Context&) = delete;
    ~Context() { attachment_.close(adapter(), async_events_); }

    const std::string& name() const { return device_.name; }
    const View::Device& device() const { return device_; }
    /// With the address that it has now.
    const Adapter& adapter() const {
        const Adapter* moved = port_.moved_adapter();
        return moved != nullptr ? *moved : device_.adapter;
    }
    const PortState& port() const { return port_; }
    std::uint64_t limit(Limit which) const { return port_.limit(which); }
    /// Throws EINVAL unless `value` lies between `least` and the limit.
    template <typename Error = os::Error>
    void require(std::string_view what, std::int64_t value, std::int64_t least, Limit most) const {
        limits::require<Error>(what, value, least, static_cast<std::int64_t>(limit(most)));
    }

    /// After a fatal event or its removal, the device serves only to have its objects destroyed.
    bool is_dead() const { return port_.failures() != failures_before_; }
    /// Throws if the call is to fail, for that reason or by a fault. The caller holds no lock.
    void check_call(std::string_view verb);
    /// The same for the data path, which goes on flushing when the device is dead.
    void check_fast_call(std::string_view verb) {
        if (attachment_.faults().fails_calls()) [[unlikely]]
            inject_failure(verb);
    }
    std::uint32_t active_mtu() const { return std::min(adapter().mtu, port_.path_mtu()); }

    ibv_device_attr_ex query_device() const;
    ibv_port_attr query_port(std::uint8_t port) const;

    /// Where the application reads asynchronous events.
    int async_descriptor() const { return async_reader_.get(); }
    EventQueue& async_events() { return async_events_; }

    /// Null outside a test.
    const TestLog* test_log() const { return attachment_.view().test_log.get(); }
    Attachment& attachment() { return attachment_; }
    os::ReadMostlyLock& tables() { return attachment_.tables(); }
    KeyTable& keys() { return keys_; }
    std::atomic<std::size_t>& device_memory_used() { return device_memory_used_; }

private:
    void describe_end_port(ibv_port_attr& attributes) const;
    [[gnu::cold, gnu::noinline]] void inject_failure(std::string_view verb);

    Attachment& attachment_;
    const View::Device& device_;
    os::LentDescriptor async_reader_;
    EventQueue async_events_;
    KeyTable keys_;
    std::atomic<std::size_t> device_memory_used_ = 0;
    const PortState& port_;
    unsigned failures_before_ = port_.failures();
};

}  // namespace softhca::device
