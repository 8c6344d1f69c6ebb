#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "device/attachment.hpp"
#include "device/events.hpp"
#include "device/memory/key_table.hpp"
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
    const Adapter& adapter() const { return device_.adapter; }
    std::uint32_t active_mtu() const { return std::min(adapter().mtu, port_.path_mtu()); }

    ibv_device_attr_ex query_device() const;
    ibv_port_attr query_port(std::uint8_t port) const;

    /// Where the application reads asynchronous events.
    int async_descriptor() const { return async_reader_.get(); }
    EventQueue& async_events() { return async_events_; }

    Attachment& attachment() { return attachment_; }
    os::ReadMostlyLock& tables() { return attachment_.tables(); }
    KeyTable& keys() { return keys_; }
    std::atomic<std::size_t>& device_memory_used() { return device_memory_used_; }

private:
    Attachment& attachment_;
    const View::Device& device_;
    os::LentDescriptor async_reader_;
    EventQueue async_events_;
    KeyTable keys_;
    std::atomic<std::size_t> device_memory_used_ = 0;
    const PortState& port_;
};

}  // namespace softhca::device
