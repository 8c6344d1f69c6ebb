#include "device/port/delayed_ack.hpp"

#include <algorithm>
#include <utility>

#include "device/progress_policy.hpp"
#include "os/sleep.hpp"

namespace softhca::device {
namespace {

using transport::Time;
using transport::Traffic;

constexpr std::uint64_t size_mask = 0xff;

constinit std::atomic<unsigned> delayed_acks = 0;  ///< on all of this process's links

class AckDelayer final : public Transmitter {
public:
    AckDelayer(std::unique_ptr<Transmitter> link, os::Mapping memory, Clock clock)
        : link_(std::move(link)), memory_(std::move(memory)), clock_(clock) {}
    ~AckDelayer() override {
        if (state_ != State::none) --delayed_acks;
    }

    std::uint8_t* reserve(std::size_t size, Traffic traffic) override {
        reserved_ = traffic == Traffic::data ? Reserved::data : Reserved::ack;
        if (traffic == Traffic::data) return link_->reserve(size, traffic);
        // Only one acknowledgement waits, and a later one must not overtake it.
        if (state_ == State::waiting) release(clock_.now());
        if (state_ != State::none || size > AckSlot::capacity || !policy_.should_delay() ||
            AckDelayBan::is_in_force())
            return link_->reserve(size, traffic);
        reserved_ = Reserved::delayed_ack;
        delayed_size_ = size;
        return delayed_.data();
    }

    void commit() override {
        (reserved_ == Reserved::data ? has_new_data_ : has_new_ack_) = true;
        if (reserved_ != Reserved::delayed_ack) return link_->commit();
        slot().put({delayed_.data(), delayed_size_});
        state_ = State::waiting;
        ++delayed_acks;
    }

    bool flush() override {
        const Time now = clock_.now();
        if (std::exchange(has_new_ack_, false)) policy_.note_ack(now);
        const bool has_reply = std::exchange(has_new_data_, false);
        if (state_ == State::waiting && (has_reply || policy_.is_overdue(now))) release(now);
        if (has_reply) policy_.note_reply(now);
        if (!link_->flush() || state_ == State::waiting) return false;
        if (std::exchange(state_, State::none) == State::released) {
            slot().clear();
            --delayed_acks;
        }
        return true;
    }

    bool has_room() override { return link_->has_room(); }
    bool prefers_long_turns() const override { return link_->prefers_long_turns(); }
    std::uint64_t position() const override { return link_->position(); }

private:
    enum class State { none, waiting, released };
    enum class Reserved { data, ack, delayed_ack };

    AckSlot& slot() const { return *memory_.as<AckSlot>(); }

    /// It goes behind the reply, since only the last frame of a GSO run may be shorter.
    void release(Time now) {
        if (!has_new_ack_) policy_.note_release(now);
        const transport::Bytes frame(delayed_.data(), delayed_size_);
        if (slot().is_empty() || copy_to(*link_, frame, Traffic::acknowledgement))
            state_ = State::released;
    }

    std::unique_ptr<Transmitter> link_;
    os::Mapping memory_;
    Clock clock_;
    policy::AckDelay policy_;
    Reserved reserved_ = Reserved::data;
    bool has_new_ack_ = false;   ///< since the last flush
    bool has_new_data_ = false;  ///< likewise

    // The delayed acknowledgement
    State state_ = State::none;
    std::size_t delayed_size_ = 0;
    AckSlot::Frame delayed_{};
};

}  // namespace

void AckSlot::put(transport::Bytes frame) {
    std::copy_n(frame.data(), frame.size(), frame_.data());
    const std::uint64_t count = (state_.load(std::memory_order_relaxed) | size_mask) + 1;
    state_.store(count | frame.size(), std::memory_order_release);  // pairs with the load in take()
}

bool AckSlot::is_empty() const {
    return (state_ & size_mask) == 0;
}

void AckSlot::clear() {
    state_ &= ~size_mask;
}

transport::Bytes AckSlot::take(Frame& copy) {
    std::uint64_t state = state_.load(std::memory_order_acquire);
    const std::size_t size = std::min<std::size_t>(state & size_mask, capacity);
    if (size == 0) return {};
    copy = frame_;
    if (!state_.compare_exchange_strong(state, state & ~size_mask)) return {};
    return {copy.data(), size};
}

HeldAck::HeldAck() {
    ++delayed_acks;
}

HeldAck::~HeldAck() {
    --delayed_acks;
}

void await_delayed_acks() noexcept {
    using namespace std::chrono_literals;
    os::poll_until([] { return delayed_acks == 0; }, 100us, 100ms);
}

std::unique_ptr<Transmitter> with_delayed_acks(std::unique_ptr<Transmitter> link,
                                               os::Mapping memory, Clock clock) {
    return std::make_unique<AckDelayer>(std::move(link), std::move(memory), clock);
}

}  // namespace softhca::device
