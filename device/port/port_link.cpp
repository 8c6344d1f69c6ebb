#include "device/port/port_link.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "device/link/udp/udp_port.hpp"
#include "os/error.hpp"
#include "os/own_folder.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {
namespace {

class PortTransmitter final : public Transmitter {
public:
    explicit PortTransmitter(NetworkPort& port) : port_(port) {}

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override {
        return port_.reserve(size, traffic);
    }
    void commit() override {
        port_.commit();
        ++frames_;
    }
    bool flush() override { return port_.flush(); }
    bool has_room() override {
        return reserve(transport::max_frame_size, transport::Traffic::data) != nullptr;
    }
    bool prefers_long_turns() const override { return port_.makes_system_calls(); }
    std::uint64_t position() const override { return frames_; }

private:
    NetworkPort& port_;
    std::uint64_t frames_ = 0;
};

class PortReceiver final : public Receiver {
public:
    PortReceiver(NetworkPort& port, os::Poller& poller) : port_(port), poller_(poller) {}

    /// After a full burst the port may hold more frames, for which its descriptor is not readable.
    Frames peek() const override { return was_full_ ? Frames::some : Frames::unknown; }
    std::size_t receive(std::span<transport::Bytes> frames) override {
        const std::size_t count = port_.receive(frames);
        if (const bool is_full = count == frames.size(); is_full != was_full_) was_full_ = is_full;
        return count;
    }

    int descriptor() const override { return port_.descriptor(); }
    bool consume() override {
        port_.acknowledge_interrupt();
        is_armed_ = false;
        return true;
    }
    bool arm() override {
        if (descriptor() < 0) return false;
        if (is_armed_.exchange(true)) return true;
        port_.enable_interrupt();
        poller_.watch_once(descriptor());
        return true;
    }

private:
    NetworkPort& port_;
    os::Poller& poller_;
    std::atomic<bool> is_armed_ = false;
    std::atomic<bool> was_full_ = false;
};

OpenPort& load_dpdk_plug_in() {
    const auto path = os::own_folder() / "libsofthca-dpdk.so";
    if (!exists(path)) {
        throw os::Error(ENODEV, "the DPDK link is not installed: add the package softhca-dpdk, ",
                        "or build with -DSOFTHCA_DPDK=ON");
    }
    void* plug_in = dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE);
    void* entry = plug_in != nullptr ? dlsym(plug_in, "softhca_open_port") : nullptr;
    if (entry == nullptr) throw os::Error(ENODEV, "cannot load the DPDK link: ", dlerror());
    return *reinterpret_cast<OpenPort*>(entry);
}

std::unique_ptr<NetworkPort> open_dpdk_port(const fabric::Adapter& adapter) {
    PortOptions options{std::string(adapter.link_device.view()),
                        std::string(adapter.eal_arguments.view())};
    for (const transport::IpAddress& gid : adapter.gids) {
        if (!gid.is_unspecified() && std::ranges::count(options.addresses, gid) == 0) {
            options.addresses.push_back(gid);
        }
    }
    options.prefix_length = adapter.prefix_length;
    options.verbosity = os::verbosity();
    std::string why;
    std::unique_ptr<NetworkPort> port(load_dpdk_plug_in()(options, why));
    if (!port) throw os::Error(ENODEV, why);
    return port;
}

std::unique_ptr<NetworkPort> with_mtu_checked(std::unique_ptr<NetworkPort> port) {
    if (path_mtu_within(port->mtu()) < transport::min_mtu) {
        throw os::Error(ENODEV, "the link's MTU of ", port->mtu(), " is too small for RoCE");
    }
    return port;
}

}  // namespace

std::unique_ptr<NetworkPort> open_port(const fabric::Adapter& adapter, Clock clock) {
    return with_mtu_checked(adapter.link == fabric::LinkKind::udp
                                ? open_udp_port(adapter.gids[1], clock)
                                : open_dpdk_port(adapter));
}

std::unique_ptr<NetworkPort> open_port(const SocketGroup& sockets, Clock clock) {
    os::Descriptor first = sockets[0].duplicate();
    os::check(first.get(), "cannot open a UDP port");
    return with_mtu_checked(open_udp_port(sockets.local(), std::move(first), clock));
}

std::unique_ptr<Transmitter> transmitter_for(NetworkPort& port) {
    return std::make_unique<PortTransmitter>(port);
}

std::unique_ptr<Receiver> receiver_for(NetworkPort& port, os::Poller& poller) {
    return std::make_unique<PortReceiver>(port, poller);
}

}  // namespace softhca::device
