#include "tools/bench/runner/worker_group.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "os/mapping.hpp"
#include "os/own_folder.hpp"
#include "tools/bench/worker/pair_state.hpp"
#include "tools/bench/worker/worker.hpp"

namespace softhca::bench {
namespace {

/// Beyond the time that a job asks for.
constexpr std::chrono::seconds grace{20};

}  // namespace

Turn::ScratchFolder::ScratchFolder() {
    const char* chosen = std::getenv("TMPDIR");
    const std::filesystem::path parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
    std::string name = absolute(parent) / "softhca-bench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
        os::check(-1, "cannot make a folder in ", parent, " (TMPDIR)");
    path_ = name;
}

Turn::ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    remove_all(path_, ignored);
}

Turn::Turn(const Role& role, const DeferredSignals& signals)
    : signals_(signals),
      log_(os::check(open(log_path().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
                     "cannot create ", log_path())) {
    for (std::uint32_t pair = 0; pair < role.setup.pairs; ++pair) {
        const os::Descriptor scoreboard =
            os::create_shared_memory("scoreboard", sizeof(Scoreboard));
        for (const os::Descriptor& socket : socket_pair()) {
            Role own = role;
            own.seat = static_cast<std::uint32_t>(seats_.size());
            own.partner_socket = socket.get();
            own.scoreboard_file = scoreboard.get();
            start_worker(own);
        }
    }
    collect(grace);
}

void Turn::start_worker(Role role) {
    // The socket's name is abstract, so it is no file.
    role.memif = decltype(role.memif)::of(
        os::text("net_memif0,role=", role.side() == 0 ? "client" : "server", ",socket=/",
                 scratch_.path().filename().native()));
    auto [ours, theirs] = socket_pair();
    std::vector<std::string> command = launcher_for(role);
    command.insert(command.end(), {os::own_folder() / "softhca-bench", std::string(worker_option),
                                   os::text(theirs.get())});
    const std::array kept{theirs.get(), role.partner_socket, role.scoreboard_file};
    seats_.push_back({processes_.start(command, log_.get(), kept), Line(std::move(ours))});
    seats_.back().line.send(role);
}

std::vector<std::string> Turn::launcher_for(const Role& role) const {
    const Setup& setup = role.setup;
    if (setup.stack != Stack::softhca) return {};
    // Behind ports the two ends have a fabric each, as two machines would.
    const std::string fabric = os::text("fabric", setup.link == Link::shm ? 0 : role.side());
    std::vector<std::string> words{os::own_folder() / "../../bin/softhca",
                                   "run",
                                   "--fabric",
                                   scratch_.path() / fabric,
                                   "--address",
                                   address_of(setup.link, role.side())};
    if (setup.link != Link::shm) {
        words.emplace_back("--link");
        words.push_back(setup.link == Link::udp ? "udp" : os::text("dpdk:", role.memif.view()));
        if (!setup.has_keepers) words.emplace_back("--exclusive");
    }
    words.emplace_back("--");
    return words;
}

Sample Turn::measure(const Job& job) {
    for (const Seat& seat : seats_) seat.line.send(job);
    const std::vector<Sample> answers = collect(2 * job.length + grace);
    Sample total = answers[0];
    for (std::size_t leader = 2; leader < answers.size(); leader += 2) {
        total.messages += answers[leader].messages;
        total.start = std::min(total.start, answers[leader].start);
        total.end = std::max(total.end, answers[leader].end);
    }
    return total;
}

/// One answer from each seat.
std::vector<Sample> Turn::collect(Duration patience) {
    std::vector<pollfd> watched;
    watched.reserve(seats_.size() + 1);
    for (const Seat& seat : seats_) watched.push_back({seat.line.descriptor(), POLLIN, 0});
    watched.push_back({signals_.descriptor(), POLLIN, 0});

    std::vector<Sample> answers(seats_.size());
    const auto limit = static_cast<int>(patience / std::chrono::milliseconds(1));
    for (std::size_t missing = seats_.size(); missing > 0;) {
        if (os::check(poll(watched.data(), watched.size(), limit), "cannot wait") == 0) {
            throw WorkerLost(logged_or(os::text("no answer in ", limit / 1000, " s")));
        }
        if (watched.back().revents != 0) throw Interrupted();
        for (std::size_t i = 0; i < seats_.size(); ++i) {
            if (watched[i].revents == 0) continue;
            answers[i] = answer_from(seats_[i]);
            --missing;
        }
    }
    return answers;
}

Sample Turn::answer_from(const Seat& seat) try {
    return seat.line.receive<Sample>();
} catch (const HungUp&) {
    const int status = processes_.await_end(seat.worker);
    if (WIFSIGNALED(status))
        throw WorkerLost(os::text("a worker died: ", strsignal(WTERMSIG(status))));
    throw WorkerLost(logged_or(os::text("a worker exited with status ", WEXITSTATUS(status))));
}

/// The first line is the cause, and any others its consequences.
std::string Turn::logged_or(const std::string& otherwise) const {
    constexpr std::string_view prefix = "softhca: ";
    std::string line;
    std::getline(std::ifstream(log_path()), line);
    if (line.starts_with(prefix)) line.erase(0, prefix.size());
    return line.empty() ? otherwise : line;
}

}  // namespace softhca::bench
