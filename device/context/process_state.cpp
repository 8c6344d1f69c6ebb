#include "device/context/process_state.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "os/log.hpp"
#include "os/race_detector.hpp"
#include "os/signal_deferral.hpp"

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
    for (const View::Device& device : view_.devices) ports_[device.adapter.guid];
    try {
        if (!settings_.capture.empty()) {
            using enum Capture::Extent;
            capture_.emplace(settings_.capture, settings_.capture_headers ? headers : whole);
            if (!view_.devices.empty()) capture_->expect(view_.devices.front().adapter);
        }
    } catch (const os::Error& error) {
        os::warn(os::text("softhca: this process captures nothing: ", error.what()));
    }
    static std::once_flag once;
    std::call_once(once, install_process_handlers);
    const std::lock_guard lock(this_process().mutex);
    this_process().attachments.push_back(this);
}

Attachment::~Attachment() {
    const std::lock_guard lock(this_process().mutex);
    std::erase(this_process().attachments, this);
}

void Attachment::open(const Adapter& adapter, EventQueue& events) {
    const std::lock_guard lock(lifetime_);
    start_engine(adapter);
    const std::lock_guard tables(tables_);
    ports_.at(adapter.guid).watch(events);
    ++users_;
}

void Attachment::close(const Adapter& adapter, EventQueue& events) {
    const std::lock_guard lock(lifetime_);
    {
        const std::lock_guard tables(tables_);
        ports_.at(adapter.guid).unwatch(events);
    }
    if (--users_ == 0) stop_engine();
}

void Attachment::hold_ports() {
    if (holding_generation_ == fork_generation()) return;
    const std::lock_guard lock(lifetime_);
    for (const View::Device& device : view_.devices) {
        if (!device.adapter.has_port()) continue;
        start_engine(device.adapter);
        if (!std::exchange(holds_ports_, true)) ++users_;
    }
    holding_generation_ = fork_generation();
}

Engine& Attachment::engine_for(const Adapter& adapter) {
    const std::lock_guard lock(lifetime_);
    return start_engine(adapter);
}

std::optional<QpRecord> Attachment::look_up(std::uint32_t qpn) {
    const std::shared_lock lock(tables_);
    return engine_ ? engine_->membership().look_up(qpn) : std::nullopt;
}

Engine& Attachment::start_engine(const Adapter& adapter) try {
    if (!engine_) {
        auto engine = std::make_unique<Engine>(settings_, view_, tables_, inherited_folder_);
        first_review(*engine);
        const std::lock_guard lock(tables_);
        engine_ = std::move(engine);
        engine_->on_review(std::bind_front(&Attachment::review, this, std::ref(*engine_)));
        if (!os::race_detector::is_present() || !faults_.rules().empty()) engine_->start_thread();
    }
    engine_->open(adapter, ports_.at(adapter.guid));
    return *engine_;
} catch (...) {
    if (users_ == 0) stop_engine();
    throw;
}

void Attachment::stop_engine() {
    if (engine_) engine_->linger();
    std::unique_lock lock(tables_);
    std::unique_ptr<Engine> engine = std::move(engine_);
    lock.unlock();
    engine.reset();
    lock.lock();
    for (auto& [guid, port] : ports_) port.outages().let_go();
    lock.unlock();
    inherited_folder_.reset();
    report_drops();
}

void Attachment::report_drops() const {
    for (const View::Device& device : view_.devices) {
        if (const std::uint64_t dropped = port_state(device.adapter).dropped_frames()) {
            os::note(os::text(device.name, ": its port has dropped ", dropped, " incoming frames"));
        }
    }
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
                attachment->inherited_folder_ = attachment->engine_->membership().folder();
                attachment->engine_->abandon();
                attachment->engine_.reset();
                // The pipes of inherited contexts are the parent's to fill.
                for (auto& [guid, port] : attachment->ports_) {
                    port.forget_watchers();
                    port.outages().let_go();
                }
            }
            is_child ? attachment->tables_.reset() : attachment->tables_.unlock();
            attachment->lifetime_.unlock();
        }
        if (is_child) ++this_process().fork_generation;
        this_process().mutex.unlock();
    };
    pthread_atfork(
        before_fork, [] { after_fork(false); }, [] { after_fork(true); });

    // Twice, since each registration serves one of the threads that call exit.
    std::atexit(linger_at_exit);
    std::atexit(linger_at_exit);
}

void Attachment::linger_at_exit() {
    // Lingering gives other threads time to trip over what main() has torn down, and to exit with
    // an error of their own, as rping's does. Without us they would not have got that far.
    static constinit std::atomic<pid_t> exiting_thread = 0;
    pid_t earlier = 0;
    if (!exiting_thread.compare_exchange_strong(earlier, gettid())) {
        // Bounded, as a later handler of the first may wait for this thread.
        if (earlier != gettid()) std::this_thread::sleep_for(std::chrono::seconds(2));
        return;
    }

    const os::SignalDeferral deferral;
    const std::unique_lock lock(this_process().mutex, std::try_to_lock);
    if (!lock) return;
    for (Attachment* attachment : this_process().attachments) {
        const std::unique_lock alive(attachment->lifetime_, std::try_to_lock);
        if (!alive || !attachment->engine_) continue;
        attachment->engine_->linger();
        attachment->report_drops();
    }
}

}  // namespace softhca::device
