#include "device/completion_queue.hpp"

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "device/engine/courtesy.hpp"
#include "device/limits.hpp"
#include "device/translation.hpp"
#include "os/log.hpp"

namespace softhca::device {
namespace {

std::uint32_t checked_capacity(int capacity) {
    limits::require("cqe", capacity, 1, limits::completion_entries);
    return capacity;
}

}  // namespace

CompletionQueue::CompletionQueue(Context& context, int capacity,
                                 std::shared_ptr<EventQueue> channel, const void* handle)
    : context_(context),
      capacity_(checked_capacity(capacity)),
      entries_(capacity_),
      channel_(std::move(channel)),
      completion_events_(channel_.get(), handle),
      async_events_(&context.async_events(), handle) {}

std::size_t CompletionQueue::poll(std::span<ibv_wc> completions) {
    static constinit thread_local Courtesy courtesy;
    std::shared_lock tables(context_.tables());
    Engine* engine = context_.attachment().running_engine();
    const bool worked = engine != nullptr && engine->poll();
    const std::size_t count = take(completions);
    if (worked || count > 0) {
        courtesy.note_work();
    } else if (courtesy.note_idle()) {
        const transport::Time now = transport::Time::clock::now();
        if (engine != nullptr) engine->pass_time(now);
        tables.unlock();
        courtesy.yield_if_due(now);
    }
    return count;
}

std::size_t CompletionQueue::take(std::span<ibv_wc> completions) {
    if (size_.load(std::memory_order_relaxed) == 0) return 0;
    const std::lock_guard lock(lock_);
    const std::uint32_t size = size_.load(std::memory_order_relaxed);
    const auto count = static_cast<std::uint32_t>(std::min<std::size_t>(size, completions.size()));
    for (ibv_wc& out : completions.first(count)) {
        const auto& [completion, origin] = entries_[oldest_++];
        out = work_completion(completion, origin->qpn);
        if (!completion.is_receive()) {
            origin->sends_polled.store(completion.sends_finished, std::memory_order_relaxed);
        }
    }
    size_.store(size - count, std::memory_order_relaxed);
    if (size == count) oldest_ = 0;  // a queue that keeps up stays in the same few pages
    return count;
}

void CompletionQueue::arm(bool solicited_only) {
    const std::shared_lock tables(context_.tables());
    {
        const std::lock_guard lock(lock_);
        arming_ = std::max(arming_, solicited_only ? Arming::solicited : Arming::any);
    }
    if (Engine* engine = context_.attachment().running_engine()) engine->expect_sleep();
}

void CompletionQueue::note_event_read() {
    const std::shared_lock tables(context_.tables());
    channel_->refill();
}

bool CompletionQueue::push(CompletionOrigin& origin,
                           std::span<const transport::Completion> completions) {
    std::unique_lock lock(lock_);
    if (has_overrun_) return false;
    std::uint32_t size = size_.load(std::memory_order_relaxed);
    const std::size_t fitting = std::min<std::size_t>(completions.size(), capacity_ - size);
    bool is_awaited = arming_ == Arming::any;
    for (const transport::Completion& completion : completions.first(fitting)) {
        entries_[oldest_ + size++] = {completion, &origin};
        is_awaited |= arming_ == Arming::solicited &&
                      (completion.solicited || completion.status != transport::Status::success);
    }
    size_.store(size, std::memory_order_relaxed);
    if (is_awaited && fitting > 0) {
        arming_ = Arming::none;
        completion_events_.raise();
    }
    if (fitting == completions.size()) return true;

    has_overrun_ = true;
    async_events_.raise(IBV_EVENT_CQ_ERR);
    os::warn(os::text(context_.name(), ": a CQ of ", capacity_,
                      " entries has overrun; make it larger or poll it sooner"));
    return false;
}

void CompletionQueue::discard(const CompletionOrigin& origin) {
    const std::lock_guard lock(lock_);
    std::uint32_t kept = 0;
    for (std::uint32_t i = 0; i < size_; ++i) {
        const Entry entry = entries_[oldest_ + i];
        if (entry.origin != &origin) entries_[oldest_ + kept++] = entry;
    }
    size_ = kept;
}

DeliveredEvents CompletionQueue::close() {
    const std::shared_lock tables(context_.tables());
    const std::lock_guard lock(lock_);
    return {completion_events_.close(), async_events_.close()};
}

}  // namespace softhca::device
