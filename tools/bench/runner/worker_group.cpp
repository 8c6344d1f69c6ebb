#include "tools/bench/runner/worker_group.hpp"

#include <fcntl.h>
#include <sys/wait.h>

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

/// How long a worker may take to answer, beyond the time that its job needs.
constexpr std::chrono::seconds extra_timeout{20};

}  // namespace

WorkerGroup::ScratchFolder::ScratchFolder() {
    const char* chosen = std::getenv("TMPDIR");
    const std::filesystem::path parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
    std::string name = absolute(parent) / "softhca-bench-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
        os::check(-1, "cannot make a folder in ", parent, " (TMPDIR)");
    path = name;
}

WorkerGroup::ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    remove_all(path, ignored);
}

WorkerGroup::WorkerGroup(const WorkerConfig& config, const std::optional<Hosts>& hosts,
                         const DeferredSignals& signals)
    : hosts_(hosts),
      signals_(signals),
      log_(os::check(open(log_path().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
                     "cannot create ", log_path())) {
    for (std::uint32_t pair = 0; pair < config.setup.pairs; ++pair) {
        const os::Descriptor pair_state = os::create_shared_memory("pair-state", sizeof(PairState));
        for (const os::Descriptor& socket : socket_pair()) {
            WorkerConfig own = config;
            own.index = static_cast<std::uint32_t>(workers_.size());
            own.peer_socket = socket.get();
            own.pair_state_file = pair_state.get();
            start_worker(own);
        }
    }
    collect(extra_timeout);
}

void WorkerGroup::start_worker(WorkerConfig config) {
    // memif's socket is in the abstract namespace, so this creates no file.
    config.memif = decltype(config.memif)::of(
        os::text("net_memif0,role=", config.side() == 0 ? "client" : "server", ",socket=/",
                 scratch_.path.filename().native()));
    auto [ours, theirs] = socket_pair();
    std::vector<std::string> command = launcher_for(config);
    command.insert(command.end(), {os::own_folder() / "softhca-bench", std::string(worker_option),
                                   os::text(theirs.get())});
    const std::array kept{theirs.get(), config.peer_socket, config.pair_state_file};
    const std::vector<int> namespaces =
        config.setup.is_between_hosts ? hosts_->namespaces_of(config.side()) : std::vector<int>();
    workers_.push_back(
        {processes_.start(command, log_.get(), kept, namespaces), Channel(std::move(ours))});
    workers_.back().channel.send(config);
}

std::vector<std::string> WorkerGroup::launcher_for(const WorkerConfig& config) const {
    const Setup& setup = config.setup;
    if (setup.stack != Stack::softhca) return {};
    // On a network link each end has its own fabric, as two machines would.
    const std::string fabric = os::text("fabric", setup.link == Link::shm ? 0 : config.side());
    std::vector<std::string> words{os::own_folder() / "../../bin/softhca",
                                   "run",
                                   "--fabric",
                                   scratch_.path / fabric,
                                   "--address",
                                   address_of(setup, config.side())};
    if (setup.link != Link::shm) {
        words.emplace_back("--link");
        words.push_back(setup.link == Link::udp ? "udp" : os::text("dpdk:", config.memif.view()));
        if (!setup.has_keepers) words.emplace_back("--exclusive");
    }
    words.emplace_back("--");
    return words;
}

Sample WorkerGroup::measure(const Job& job) {
    for (const WorkerHandle& worker : workers_) worker.channel.send(job);
    const std::vector<Sample> answers = collect(2 * job.length + extra_timeout);
    Sample total = answers[0];
    for (std::size_t leader = 2; leader < answers.size(); leader += 2) {
        total.messages += answers[leader].messages;
        total.start = std::min(total.start, answers[leader].start);
        total.end = std::max(total.end, answers[leader].end);
    }
    return total;
}

/// Waits for one answer from each worker.
std::vector<Sample> WorkerGroup::collect(Duration timeout) {
    std::vector<pollfd> watched;
    watched.reserve(workers_.size() + 1);
    for (const WorkerHandle& worker : workers_)
        watched.push_back({worker.channel.descriptor(), POLLIN, 0});
    watched.push_back({signals_.descriptor(), POLLIN, 0});

    std::vector<Sample> answers(workers_.size());
    const auto limit = static_cast<int>(timeout / std::chrono::milliseconds(1));
    for (std::size_t missing = workers_.size(); missing > 0;) {
        if (os::check(poll(watched.data(), watched.size(), limit), "cannot wait") == 0) {
            throw WorkerLost(first_log_line_or(os::text("no answer in ", limit / 1000, " s")));
        }
        if (watched.back().revents != 0) throw Interrupted();
        for (std::size_t i = 0; i < workers_.size(); ++i) {
            if (watched[i].revents == 0) continue;
            answers[i] = answer_from(workers_[i]);
            --missing;
        }
    }
    return answers;
}

Sample WorkerGroup::answer_from(const WorkerHandle& worker) try {
    return worker.channel.receive<Sample>();
} catch (const PeerClosed&) {
    const int status = processes_.wait_for_exit(worker.pid);
    if (WIFSIGNALED(status))
        throw WorkerLost(os::text("a worker died: ", strsignal(WTERMSIG(status))));
    throw WorkerLost(
        first_log_line_or(os::text("a worker exited with status ", WEXITSTATUS(status))));
}

/// Returns the first line of the workers' log, which names the cause. Later lines are consequences.
std::string WorkerGroup::first_log_line_or(const std::string& otherwise) const {
    constexpr std::string_view prefix = "softhca: ";
    std::string line;
    std::getline(std::ifstream(log_path()), line);
    if (line.starts_with(prefix)) line.erase(0, prefix.size());
    return line.empty() ? otherwise : line;
}

}  // namespace softhca::bench
