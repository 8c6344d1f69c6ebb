#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <thread>

#include "device/link/ring_link.hpp"
#include "device/port/port_link.hpp"
#include "tools/bench/worker/backend.hpp"
#include "tools/bench/worker/backoff.hpp"
#include "transport/emit.hpp"

namespace softhca::bench {
namespace {

transport::IpAddress ip_of(const Setup& setup, std::uint32_t side) {
    return transport::IpAddress::parse(address_of(setup, side)).value_or(transport::IpAddress{});
}

/// Returns how many frames of this size a UDP socket is sure to hold. It drops what does not fit.
std::uint64_t udp_window(std::size_t payload_size) {
    constexpr std::size_t kernel_overhead = 640;
    std::size_t buffer = 208 * 1024;  // the kernel's default
    std::ifstream("/proc/sys/net/core/rmem_max") >> buffer;
    return std::min<std::size_t>(buffer, 2 << 20) * 3 / 4 / (payload_size + kernel_overhead) + 1;
}

/// Measures a link's upper limit: the same frames, copies and ICRC, with no QPs, keys or ACKs.
class CarrierBackend final : public Backend {
public:
    explicit CarrierBackend(const BackendEnvironment& environment) : environment_(environment) {
        link_ == Link::shm ? open_rings() : open_port();
        // Send nothing until the other worker has bound its address, so that no stranger gets
        // frames.
        environment.peer.barrier();
        wait_for_link();
    }

    void begin(const Job& job) override {
        job_ = job;
        if (link_ == Link::udp) window_ = udp_window(std::min<std::size_t>(job.size, mtu_));
        if (port_) port_->is_up();
    }

    void send() override {
        for (transport::Bytes rest = environment_.send_buffer.first(job_.size); !rest.empty();) {
            const transport::Bytes piece = rest.first(std::min(rest.size(), mtu_));
            while (!has_credit() || !write_frame(piece)) idle();
            rest = rest.subspan(piece.size());
            ++packet_.psn;
            if (++frames_sent_ % burst_.size() == 0) transmitter_->flush();
        }
        if (job_.pattern != Pattern::stream) flush();
    }

    void receive() override {
        for (transport::MutableBytes rest = environment_.receive_buffer.first(job_.size);
             !rest.empty();) {
            while (!has_frame()) backoff_.note_empty_poll();
            rest = rest.subspan(take_frame(rest));
        }
    }

    void flush() override {
        while (!transmitter_->flush()) idle();
    }

private:
    void open_rings() {
        auto [near, far] = socket_pair();
        transmitter_ = device::create_ring(std::move(near));
        receiver_ = device::accept_ring(environment_.peer.exchange_descriptor(far));
        receiver_->consume();
    }

    void open_port() {
        fabric::Adapter adapter{.link = link_, .link_device = environment_.config.memif};
        adapter.gids[1] = ip_of(setup_, side_);
        port_ = device::open_port(adapter);
        transmitter_ = device::transmitter_for(*port_);
        receiver_ = device::receiver_for(*port_, poller_);
        mtu_ = device::path_mtu_within(port_->mtu());
    }

    /// A DPDK port has yet to find its peer. Both ends send empty frames until both have had one.
    void wait_for_link() {
        while (!own_side_.has_received || !other_side_.has_received) {
            if (port_) port_->is_up();
            write_frame({});
            transmitter_->flush();
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
            for (; has_frame(); own_side_.has_received = true) take_frame({});
        }
    }

    bool has_credit() {
        if (frames_sent_ - peer_frames_taken_ < window_) return true;
        peer_frames_taken_ = other_side_.frames_taken.load(std::memory_order_relaxed);
        return false;
    }

    bool write_frame(transport::Bytes payload) {
        const auto fill = [&](transport::FrameWriter& frame) {
            frame.append(payload);
            return true;
        };
        const auto size = static_cast<std::uint32_t>(payload.size());
        if (emit(*transmitter_, route_, packet_, size, fill) != transport::Emitted::sent)
            return false;
        backoff_.note_work();
        return true;
    }

    bool has_frame() {
        if (unread_.empty() && receiver_->peek() != device::Receiver::Frames::none) {
            unread_ = std::span(burst_).first(receiver_->receive(burst_));
            if (unread_.empty()) receiver_->release();
        }
        return !unread_.empty();
    }

    /// Copies the next frame's payload to `destination`, and returns its size.
    std::size_t take_frame(transport::MutableBytes destination) {
        if (parse_frame(unread_.front(), frame_, transmitter_->icrc_rule()) !=
            transport::ParseResult::valid) {
            throw os::Error(EIO, "a frame arrived damaged");
        }
        const std::size_t size = frame_.payload.size();
        if (size != 0) {
            if (frame_.packet.psn != expected_psn_ || size > destination.size()) {
                throw os::Error(EIO, "a frame was lost, and a bare carrier cannot resend it");
            }
            std::memcpy(destination.data(), frame_.payload.data(), size);
            ++expected_psn_;
            ++frames_taken_;
        }
        backoff_.note_work();
        unread_ = unread_.subspan(1);
        if (unread_.empty()) {
            receiver_->release();
            own_side_.frames_taken.store(frames_taken_, std::memory_order_relaxed);
        }
        return size;
    }

    /// Called while the link is full. A DPDK port must keep receiving, to hear its neighbour's
    /// replies.
    void idle() {
        transmitter_->flush();
        if (link_ == Link::dpdk) has_frame();
        backoff_.note_empty_poll();
    }

    const BackendEnvironment& environment_;
    const Setup& setup_ = environment_.config.setup;
    const Link link_ = setup_.link;
    const std::uint32_t side_ = environment_.config.side();
    PairState::Side& own_side_ = environment_.pair_state.sides[side_];
    PairState::Side& other_side_ = environment_.pair_state.sides[1 - side_];

    os::Poller poller_;
    std::unique_ptr<device::NetworkPort> port_;  ///< null for rings
    std::unique_ptr<device::Transmitter> transmitter_;
    std::unique_ptr<device::Receiver> receiver_;
    std::size_t mtu_ = transport::max_mtu;
    Job job_;
    Backoff backoff_{environment_.pair_state, side_, link_ == Link::udp};

    const transport::Route route_{
        {.source = ip_of(setup_, side_), .destination = ip_of(setup_, 1 - side_)}};
    transport::Packet packet_;
    std::uint64_t window_ = std::numeric_limits<std::uint64_t>::max();
    std::uint64_t frames_sent_ = 0;
    std::uint64_t peer_frames_taken_ = 0;  ///< as last seen

    std::array<transport::Bytes, 64> burst_;
    std::span<transport::Bytes> unread_;
    transport::Frame frame_;
    transport::Psn expected_psn_;
    std::uint64_t frames_taken_ = 0;
};

}  // namespace

std::unique_ptr<Backend> connect_carrier(const BackendEnvironment& environment) {
    return std::make_unique<CarrierBackend>(environment);
}

}  // namespace softhca::bench
