#include "verbs-provider/mad/node.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>
#include <memory>

#include "os/proc_folder.hpp"
#include "verbs-provider/boundary/c_boundary.hpp"
#include "verbs-provider/mad/file.hpp"

namespace softhca::provider::mad {
namespace {

/// No call waits for a message while it holds this.
constinit os::Mutex files_mutex;

/// The open files, by the inodes of their pipes.
std::map<ino_t, File>& open_files() REQUIRES(files_mutex) {
    static auto& files = *new std::map<ino_t, File>;  // never destroyed: threads may outlive main()
    return files;
}

/// Finds a read descriptor for each pipe of the process. We are not told when the program
/// duplicates or closes one, so we look in /proc.
std::map<ino_t, int> readers_of_pipes() {
    std::map<ino_t, int> readers;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        fdopendir(os::open_descriptor_folder().release()), closedir);
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
        // We read the link, since the shim makes fstat report these pipes as devices.
        constexpr std::string_view prefix = "pipe:[";
        std::array<char, 32> file{};
        if (readlinkat(dirfd(listing.get()), entry->d_name, file.data(), file.size() - 1) < 0 ||
            !std::string_view(file.data()).starts_with(prefix)) {
            continue;
        }
        const int number = std::stoi(entry->d_name);
        const int flags = fcntl(number, F_GETFL);  // fails if another thread has just closed it
        if (flags >= 0 && (flags & O_ACCMODE) == O_RDONLY)
            readers[std::stoull(file.data() + prefix.size())] = number;
    }
    return readers;
}

void forget_closed_files() REQUIRES(files_mutex) {
    if (open_files().empty()) return;
    const auto readers = readers_of_pipes();
    if (readers.empty()) return;  // the listing has failed, as it lacks even our new pipe
    std::erase_if(open_files(), [&](const auto& entry) { return !readers.contains(entry.first); });
}

/// Reconnects every file after one has found a new daemon. No call is ever made on an issm file, so
/// it would not notice by itself.
void reconnect_files() REQUIRES(files_mutex) {
    for (const auto& [pipe, reader] : readers_of_pipes()) {
        const auto found = open_files().find(pipe);
        if (found == open_files().end()) continue;
        at_c_boundary("softhca", "umad",
                      [&, reader = reader] { found->second.session().ensure_connected(reader); });
    }
}

/// Returns what `action(file)` returns, or minus the errno.
template <typename Action>
auto with_file(ino_t pipe, std::string_view call, Action action) noexcept {
    return as_system_call(call, [&] {
        const os::LockGuard lock(files_mutex);
        const auto found = open_files().find(pipe);
        if (found == open_files().end())
            throw os::Error(EBADF, "another program opened this file: open it anew");
        File& file = found->second;
        const unsigned reconnects = file.session().reconnects();
        const auto result = action(file);
        if (file.session().reconnects() != reconnects) reconnect_files();
        return result;
    });
}

}  // namespace

int open_node(device::ProcessState& process_state, std::string_view name, int flags) noexcept {
    static constexpr device::ForkHandler fork_handler{&files_mutex};
    set_fork_handler(device::ForkStage::mad_files, fork_handler);

    return as_system_call(name, [&] {
        using fabric::mad::Role;
        const Role role = name.starts_with("issm") ? Role::subnet_manager : Role::agents;
        const std::size_t index = std::stoul(std::string(name.substr(4)));
        os::Descriptor reader =
            os::make_pipe(flags & O_NONBLOCK, "cannot open the management port").reader;
        struct stat status {};
        os::check(fstat(reader.get(), &status), "cannot examine the management port's pipe");

        const os::LockGuard lock(files_mutex);
        forget_closed_files();
        open_files().try_emplace(status.st_ino, process_state,
                                 process_state.view().devices.at(index), role, reader.get());
        return reader.release();
    });
}

ssize_t read_node(int reader, ino_t pipe, void* data, std::size_t size) noexcept {
    return with_file(pipe, "umad_recv", [&](File& file) {
        return file.read(reader, {static_cast<std::uint8_t*>(data), size});
    });
}

ssize_t write_node(int reader, ino_t pipe, const void* data, std::size_t size) noexcept {
    if (data == nullptr) return -EFAULT;
    return with_file(pipe, "umad_send", [&](File& file) {
        file.write(reader, {static_cast<const std::uint8_t*>(data), size});
        return static_cast<ssize_t>(size);
    });
}

int control_node(int reader, ino_t pipe, unsigned long request, void* argument) noexcept {
    return with_file(pipe, "umad_register",
                     [&](File& file) { return file.control(reader, request, argument); });
}

}  // namespace softhca::provider::mad
