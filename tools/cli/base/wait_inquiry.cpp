#include "tools/cli/base/wait_inquiry.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>

#include "fabric/telemetry/wait_protocol.hpp"
#include "os/error.hpp"
#include "os/sleep.hpp"
#include "os/unix_socket.hpp"
#include "tools/common/process.hpp"

namespace softhca::cli {
namespace {

using fabric::Wait;

/// /proc may belong to an outer PID namespace, so the number is taken from what it says of a pidfd.
std::string pid_of_peer(const os::Descriptor& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
    const os::Descriptor process(static_cast<int>(syscall(SYS_pidfd_open, peer.pid, 0)));
    std::ifstream words(os::text("/proc/self/fdinfo/", process.get()));
    for (std::string word; words >> word;) {
        if (word == "Pid:" && words >> word) return word;
    }
    return "";
}

/// The exchange with one process.
class Inquiry {
public:
    explicit Inquiry(os::Descriptor socket) : socket_(std::move(socket)) {}

    /// Takes the next message if it has come. Returns false while it is worth waiting for.
    bool receive() {
        if (message_ || is_given_up_) return true;
        std::vector<std::uint8_t> bytes(std::size_t{64} * 1024);
        const os::Received received = os::receive_message(socket_.get(), bytes);
        if (received.outcome == os::Transfer::would_block) {
            const auto process = common::ProcessInfo::read(pid_);
            return process && process->state == 'T';
        }
        bytes.resize(std::min(received.size, bytes.size()));
        const std::string text(bytes.begin(), bytes.end());
        is_given_up_ = !text.starts_with(fabric::inquiry_greeting);
        if (!is_given_up_) message_ = text.substr(fabric::inquiry_greeting.size());
        return true;
    }

    void end_period() {
        is_given_up_ = !std::exchange(message_, std::nullopt);
        shutdown(socket_.get(), SHUT_WR);
    }

    WaitAnswer answer() const {
        if (!message_) {
            const Wait unknown{Wait::Kind::other, "it does not say what it waits for"};
            return {pid_, {wait_of_stopped(pid_).value_or(unknown)}};
        }
        std::istringstream bytes(*message_);
        return {pid_, fabric::decode_waits(bytes)};
    }

private:
    os::Descriptor socket_;
    std::string pid_ = pid_of_peer(socket_);
    std::optional<std::string> message_;  ///< less the greeting
    bool is_given_up_ = false;
};

using Inquiries = std::map<fabric::MemberId, Inquiry>;

Inquiries begin_inquiries(const os::Descriptor& folder, const fabric::StatsSnapshot& stats) {
    Inquiries inquiries;
    for (const fabric::StatsSnapshot::Adapter& adapter : stats.adapters) {
        for (const fabric::StatsSnapshot::Process& process : adapter.processes) {
            if (inquiries.contains(process.member)) continue;
            try {
                if (auto socket = os::connect_in(folder, fabric::wait_socket_name(process.member)))
                    inquiries.emplace(process.member, std::move(socket));
            } catch (const os::Error&) {
                // There are more processes than descriptors, or this one's backlog is full.
            }
        }
    }
    return inquiries;
}

void receive_all(Inquiries& inquiries, std::chrono::milliseconds patience) {
    const auto has_all = [&] {
        return std::ranges::all_of(inquiries, [](auto& entry) { return entry.second.receive(); });
    };
    os::poll_until(has_all, std::chrono::milliseconds(1), patience);
    for (auto& [member, inquiry] : inquiries) inquiry.receive();  // those behind a silent one
}

}  // namespace

std::map<fabric::MemberId, WaitAnswer> inquire_about_waits(const fabric::Settings& settings,
                                                           const fabric::StatsSnapshot& stats,
                                                           std::chrono::milliseconds period,
                                                           std::chrono::milliseconds patience) {
    Inquiries inquiries = begin_inquiries(fabric::open_state_folder(settings), stats);
    if (inquiries.empty()) return {};
    receive_all(inquiries, patience);
    std::this_thread::sleep_for(period);
    for (auto& [member, inquiry] : inquiries) inquiry.end_period();
    receive_all(inquiries, patience);

    std::map<fabric::MemberId, WaitAnswer> answers;
    for (const auto& [member, inquiry] : inquiries) answers[member] = inquiry.answer();
    return answers;
}

std::optional<Wait> wait_of_stopped(const std::string& pid) {
    const auto process = common::ProcessInfo::read(pid);
    if (!process || (process->state != 'T' && process->state != 't')) return std::nullopt;
    return Wait{Wait::Kind::stopped, process->state == 'T' ? "it is stopped by a signal"
                                                           : "it is stopped in a debugger"};
}

}  // namespace softhca::cli
