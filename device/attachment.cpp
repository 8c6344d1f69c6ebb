#include "device/attachment.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace softhca::device {
namespace {

struct Process {
    std::mutex mutex;
    std::vector<Attachment*> attachments;
    std::atomic<unsigned> fork_generation = 0;
};

Process& this_process() {
    static auto& process = *new Process;  // never destroyed: threads may outlive main()
    return process;
}

}  // namespace

Attachment::Attachment(Settings settings)
    : settings_(std::move(settings)), view_(describe(settings_)) {
    static std::once_flag once;
    std::call_once(once, install_process_handlers);
    const std::lock_guard lock(this_process().mutex);
    this_process().attachments.push_back(this);
}

Attachment::~Attachment() {
    const std::lock_guard lock(this_process().mutex);
    std::erase(this_process().attachments, this);
}

std::uint32_t Attachment::open(const Adapter& adapter) {
    const std::lock_guard lock(lifetime_);
    try {
        const std::uint32_t link_mtu = start_engine().open(adapter);
        ++contexts_;
        return std::min(adapter.mtu, link_mtu);
    } catch (...) {
        if (contexts_ == 0) stop_engine();
        throw;
    }
}

void Attachment::close() {
    const std::lock_guard lock(lifetime_);
    if (--contexts_ == 0) stop_engine();
}

Engine& Attachment::engine_for(const Adapter& adapter) {
    const std::lock_guard lock(lifetime_);
    start_engine().open(adapter);
    return *engine_;
}

Engine& Attachment::start_engine() {
    if (!engine_) {
        auto engine = std::make_unique<Engine>(settings_, view_, tables_);
        const std::lock_guard lock(tables_);
        engine_ = std::move(engine);
    }
    return *engine_;
}

void Attachment::stop_engine() {
    if (engine_) engine_->linger();
    engine_.reset();
}

unsigned Attachment::fork_generation() {
    return this_process().fork_generation;
}

void Attachment::install_process_handlers() {
    // With these locks held across the fork, the child inherits no object in mid-change.
    const auto before_fork = [] {
        this_process().mutex.lock();
        for (Attachment* attachment : this_process().attachments) {
            attachment->lifetime_.lock();
            if (attachment->engine_) attachment->engine_->control().lock();
            attachment->tables_.lock();
        }
    };
    static constexpr auto after_fork = [](bool is_child) {
        for (Attachment* attachment : this_process().attachments) {
            if (attachment->engine_) attachment->engine_->control().unlock();
            if (is_child && attachment->engine_) {
                attachment->engine_->abandon();
                attachment->engine_.reset();
            }
            is_child ? attachment->tables_.reset() : attachment->tables_.unlock();
            attachment->lifetime_.unlock();
        }
        if (is_child) ++this_process().fork_generation;
        this_process().mutex.unlock();
    };
    pthread_atfork(
        before_fork, [] { after_fork(false); }, [] { after_fork(true); });

    std::atexit([] {
        const std::unique_lock lock(this_process().mutex, std::try_to_lock);
        if (!lock) return;
        for (Attachment* attachment : this_process().attachments) {
            const std::unique_lock alive(attachment->lifetime_, std::try_to_lock);
            if (alive && attachment->engine_) attachment->engine_->linger();
        }
    });
}

}  // namespace softhca::device
