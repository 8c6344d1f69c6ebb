#include "verbs-provider/mad/node.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "os/proc_folder.hpp"
#include "verbs-provider/boundary/c_boundary.hpp"
#include "verbs-provider/mad/file.hpp"

namespace softhca::provider::mad {
namespace {

/// No call waits for a message while it holds the mutex.
struct OpenFiles {
    std::mutex mutex;
    std::map<ino_t, File> by_pipe;
};

OpenFiles& open_files() {
    static auto& files = *new OpenFiles;  // never destroyed: threads may outlive main()
    return files;
}

/// The program may have duplicated or closed its descriptors, and says nothing of it.
std::map<ino_t, int> readers_of_pipes() {
    std::map<ino_t, int> readers;
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        fdopendir(os::open_descriptor_folder().release()), closedir);
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
        // Not by fstat, in which the shim has these pipes pass for devices.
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

void forget_closed_files() {
    if (open_files().by_pipe.empty()) return;
    const auto readers = readers_of_pipes();
    if (readers.empty()) return;  // not even the caller's new pipe, so the listing has failed
    std::erase_if(open_files().by_pipe,
                  [&](const auto& entry) { return !readers.contains(entry.first); });
}

/// Nobody waits on an issm file, so it learns of a new daemon from the others.
void revive_files() {
    for (const auto& [pipe, reader] : readers_of_pipes()) {
        const auto found = open_files().by_pipe.find(pipe);
        if (found == open_files().by_pipe.end()) continue;
        at_edge("softhca", "umad",
                [&, reader = reader] { found->second.session().reach_daemon(reader); });
    }
}

/// What `action(file)` returns, or minus the errno.
template <typename Action>
ssize_t with_file(ino_t pipe, std::string_view call, Action action) noexcept {
    ssize_t result = 0;
    const int error = at_edge("softhca", call, [&] {
        const std::lock_guard lock(open_files().mutex);
        const auto found = open_files().by_pipe.find(pipe);
        if (found == open_files().by_pipe.end())
            throw os::Error(EBADF, "another program opened this file: open it anew");
        File& file = found->second;
        const unsigned revivals = file.session().revivals();
        result = action(file);
        if (file.session().revivals() != revivals) revive_files();
    });
    return error != 0 ? -error : result;
}

}  // namespace

int open_node(device::Attachment& attachment, std::string_view name, int flags) noexcept {
    // Later than the attachment's handlers, so that a fork takes this lock before that one's.
    static std::once_flag once;
    std::call_once(once, [] {
        const auto unlock = [] { open_files().mutex.unlock(); };
        pthread_atfork([] { open_files().mutex.lock(); }, unlock, unlock);
    });

    int descriptor = -1;
    const int error = at_edge("softhca", name, [&] {
        using device::mad::Role;
        const Role role = name.starts_with("issm") ? Role::subnet_manager : Role::agents;
        const std::size_t index = std::stoul(std::string(name.substr(4)));
        os::Descriptor reader = device::mad::make_port_pipe((flags & O_NONBLOCK) == 0);
        struct stat status {};
        os::check(fstat(reader.get(), &status), "cannot examine the management port's pipe");

        const std::lock_guard lock(open_files().mutex);
        forget_closed_files();
        open_files().by_pipe.try_emplace(status.st_ino, attachment,
                                         attachment.view().devices.at(index), role, reader.get());
        descriptor = reader.release();
    });
    return error != 0 ? -error : descriptor;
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
    return static_cast<int>(with_file(pipe, "umad_register", [&](File& file) {
        return file.control(reader, request, argument);
    }));
}

}  // namespace softhca::provider::mad
