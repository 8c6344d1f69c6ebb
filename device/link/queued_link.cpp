#include "device/link/queued_link.hpp"

#include <deque>
#include <utility>
#include <vector>

namespace softhca::device {
namespace {

class QueuedTransmitter final : public Transmitter {
public:
    explicit QueuedTransmitter(std::unique_ptr<Transmitter> link) : link_(std::move(link)) {}

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override {
        reserved_.clear();
        if (std::uint8_t* room = drain_queue() ? link_->reserve(size, traffic) : nullptr) {
            return room;
        }
        if (!has_room()) return nullptr;
        reserved_.resize(size);
        return reserved_.data();
    }

    void commit() override {
        if (reserved_.empty()) return link_->commit();
        queue_.push_back(std::exchange(reserved_, {}));
    }

    bool flush() override {
        const bool is_empty = drain_queue();
        return link_->flush() && is_empty;
    }

    bool has_room() override { return queue_.size() < capacity; }
    std::uint64_t position() const override { return link_->position(); }
    bool wake_if_stalled(transport::Time now) override { return link_->wake_if_stalled(now); }

    int descriptor() const override { return link_->descriptor(); }
    bool consume() override { return link_->consume(); }
    bool arm() override { return link_->arm(); }

private:
    /// Enough for the windows of several QPs, while the receiver loses its core for a time slice.
    static constexpr std::size_t capacity = 2048;

    /// Returns false if the link had no room for all of the frames.
    bool drain_queue() {
        for (; !queue_.empty(); queue_.pop_front()) {
            if (!copy_to(*link_, queue_.front())) return false;
        }
        return true;
    }

    std::unique_ptr<Transmitter> link_;
    std::deque<std::vector<std::uint8_t>> queue_;
    std::vector<std::uint8_t> reserved_;  ///< the frame being written, if the link had no room
};

}  // namespace

std::unique_ptr<Transmitter> with_queue(std::unique_ptr<Transmitter> link) {
    return std::make_unique<QueuedTransmitter>(std::move(link));
}

}  // namespace softhca::device
