#include "fabric/telemetry/capture.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>
#include <tuple>
#include <utility>

#include "fabric/faults/rule.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/no_cancellation.hpp"
#include "transport/mad/datagram.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::fabric {

/// Excludes other threads and processes from the file. A writer that a debugger has stopped must
/// not hold up the others, so after 250 ms they append without the lock.
class Capture::WriteLock {
public:
    explicit WriteLock(Capture& capture) : file_(capture.file_.get()) {
        using namespace std::chrono_literals;
        const auto start = std::chrono::steady_clock::now();
        while (!try_to_take()) {
            const auto waited = std::chrono::steady_clock::now() - start;
            if (capture.has_timed_out_ || waited > 250ms) break;
            waited < 100us ? std::this_thread::yield() : std::this_thread::sleep_for(50us);
        }
        capture.has_timed_out_ = !is_taken_;
    }
    WriteLock(const WriteLock&) = delete;
    ~WriteLock() {
        if (!is_taken_) return;
        set_lock(F_UNLCK);
        writing_process() = 0;
    }

    bool is_taken() const { return is_taken_; }

private:
    /// A mutex among threads. It holds a PID, so a forked child finds it free.
    static std::atomic<pid_t>& writing_process() {
        static constinit std::atomic<pid_t> process = 0;
        return process;
    }

    bool try_to_take() {
        const pid_t self = getpid();
        if (writing_process().exchange(self) == self) return false;
        is_taken_ = set_lock(F_WRLCK);
        if (!is_taken_) writing_process() = 0;
        return is_taken_;
    }

    /// A POSIX record lock belongs to the process, even though others share the open file.
    bool set_lock(short type) const {
        struct flock whole_file {};
        whole_file.l_type = type;
        return fcntl(file_, F_SETLK, &whole_file) == 0;
    }

    os::NoCancellation no_cancellation_;
    int file_;
    bool is_taken_ = false;
};

namespace {

constexpr int status_flags = O_APPEND | O_NONBLOCK;

os::Descriptor open_capture(const std::filesystem::path& path) {
    const os::NoCancellation no_cancellation;
    constexpr int flags = O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | status_flags;
    return os::Descriptor(os::check(open(path.c_str(), flags, 0666), "cannot capture to ", path));
}

pcapng::Interface interface_of(const Adapter& adapter) {
    return adapter.is_infiniband() ? pcapng::Interface::infiniband : pcapng::Interface::roce;
}

/// The number of bytes before the program's data, or the whole size if the frame carries none.
std::size_t size_without_data(transport::Bytes bytes) {
    using transport::Service;
    transport::Frame frame;
    parse_frame(bytes, frame);  // finds the payload also of a frame that a fault has corrupted
    const transport::Packet& packet = frame.packet;
    const bool is_management =
        packet.service == Service::ud && packet.destination_qp <= transport::mad::gsi_qp;
    if (frame.payload.empty() || is_management || packet.service == Service::cnp)
        return bytes.size();
    return static_cast<std::size_t>(frame.payload.data() - bytes.data());
}

}  // namespace

Capture::Capture(const std::filesystem::path& path, Extent extent)
    : Capture(open_capture(path), os::text(path)) {
    extent_ = extent;
    // Release 0.1.0 declared both link layers in every file, which tcpdump refuses.
    modify([this](const WriteLock& lock) {
        if (lock.is_taken() && declared_contents() == pcapng::Contents::both)
            declare(actual_contents().value_or(pcapng::Contents::roce));
    });
}

Capture::Capture(os::Descriptor file, std::string name)
    : file_(std::move(file)), name_(std::move(name)) {
    struct stat status {};
    os::check(fstat(file_.get(), &status), "cannot capture to ", name_);
    if (!S_ISREG(status.st_mode))
        throw os::Error(EINVAL, "cannot capture to ", name_, ": name a regular file");
    identity_ = mix(mix(0, status.st_dev), status.st_ino) | 1;

    const WriteLock lock(*this);
    const bool is_empty = size() == 0;
    const std::optional<pcapng::Contents> declared = declared_contents();
    if (!is_empty && !declared) {
        throw os::Error(EEXIST, "cannot capture to ", name_,
                        ": it holds something other than a capture by softhca; remove it, or name "
                        "another file");
    }
    try {
        append(lock, declared.value_or(pcapng::Contents::roce), "");
    } catch (const os::Error& error) {
        stop(error);
    }
}

void Capture::modify(os::FunctionRef<void(const WriteLock&)> action) noexcept try {
    if (!is_stopped_) action(WriteLock(*this));
} catch (const std::exception& error) {
    stop(error);
}

void Capture::expect(const Adapter& adapter) {
    modify([&](const WriteLock& lock) {
        if (lock.is_taken() && size() == pcapng::header_size) declare(only(interface_of(adapter)));
    });
}

void Capture::record(const Adapter& adapter, Direction direction, transport::Bytes frame,
                     std::string_view comment) noexcept {
    const int programs_errno = errno;
    const pcapng::Interface interface = interface_of(adapter);
    const std::size_t kept = extent_ == Extent::whole ? frame.size() : size_without_data(frame);
    modify([&](const WriteLock& lock) {
        const auto now = std::chrono::system_clock::now();  // under the lock, so that times ascend
        append(lock, only(interface),
               pcapng::packet(interface, now, direction, frame, kept, comment));
    });
    errno = programs_errno;
}

off_t Capture::size() const {
    return os::check(lseek(file_.get(), 0, SEEK_END), "cannot find its end");
}

bool Capture::read(off_t offset, void* into, std::size_t size) const {
    return pread(file_.get(), into, size, offset) == static_cast<ssize_t>(size);
}

bool Capture::ends_with_block(off_t size) const {
    std::uint32_t length = 0;
    pcapng::BlockStart start;
    return read(size - static_cast<off_t>(sizeof length), &length, sizeof length) &&
           read(size - length, &start, sizeof start) && start.is_plausible() &&
           start.length == length && start.type <= pcapng::BlockType::packet;
}

off_t Capture::cut_torn_block() {
    const off_t size = this->size();
    if (size == end_ || ends_with_block(size)) return size;

    off_t whole = end_ < size ? end_.load() : 0;
    for (pcapng::BlockStart start; read(whole, &start, sizeof start); whole += start.length) {
        if (start.type == pcapng::BlockType::packet && whole + start.length > size) break;
        if (!start.is_plausible() || whole + start.length > size)
            throw os::Error(EILSEQ, "it is damaged at byte ", whole, "; remove it");
    }
    os::check(ftruncate(file_.get(), whole), "cannot cut off an unfinished frame");
    return whole;
}

std::optional<pcapng::Contents> Capture::declared_contents() const {
    std::string header(pcapng::header_size, 0);
    return read(0, header.data(), header.size()) ? pcapng::parse_header(header) : std::nullopt;
}

std::optional<pcapng::Contents> Capture::actual_contents() const {
    std::optional<pcapng::Contents> found;
    pcapng::PacketStart start;
    for (off_t at = pcapng::header_size; read(at, &start, sizeof start); at += start.block.length) {
        // What follows a damaged block could be anything.
        if (!start.block.is_plausible() || (found && found != only(start.interface)))
            return pcapng::Contents::both;
        found = only(start.interface);
    }
    return found;
}

void Capture::declare(pcapng::Contents contents) {
    if (declared_contents() == contents) return;
    const std::string header = pcapng::header(contents);
    // With O_APPEND, Linux ignores pwrite's offset. A writer without the lock still writes at the
    // end meanwhile, since size() has just moved the file's offset there.
    os::check(fcntl(file_.get(), F_SETFL, status_flags & ~O_APPEND), "cannot change its header");
    const ssize_t written = pwrite(file_.get(), header.data(), header.size(), 0);
    fcntl(file_.get(), F_SETFL, status_flags);
    os::check(written, "cannot change its header");
}

void Capture::declare_also(pcapng::Contents wanted, bool has_frames) {
    const pcapng::Contents declared = declared_contents().value_or(wanted);
    if (declared == wanted || declared == pcapng::Contents::both) return;
    declare(has_frames ? pcapng::Contents::both : wanted);
    if (!has_frames) return;
    os::warn(os::text("softhca: ", name_,
                      " now holds both RoCE and InfiniBand frames, which Wireshark reads but "
                      "tcpdump does not; for tcpdump, give each link layer a file of its own"));
}

void Capture::append(const WriteLock& lock, pcapng::Contents kind, std::string_view block) {
    const off_t start = lock.is_taken() ? cut_torn_block() : size();
    std::string with_header;
    if (start == 0) block = with_header = pcapng::header(kind).append(block);
    const off_t end = start + std::ssize(block);

    // A write beyond the limit raises SIGXFSZ. Without the lock, the block's offset is unknown.
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    if (static_cast<rlim_t>(end) > limit.rlim_cur)
        throw os::Error(EFBIG, "it has reached the limit on file sizes (ulimit -f)");
    if (!lock.is_taken() && limit.rlim_cur != RLIM_INFINITY) return;

    if (start != 0) declare_also(kind, std::cmp_greater(start, pcapng::header_size));
    if (os::check(write(file_.get(), block.data(), block.size()), "cannot write") != end - start) {
        if (lock.is_taken()) std::ignore = ftruncate(file_.get(), start);
        throw os::Error(ENOSPC, "the disk is full");
    }
    if (lock.is_taken()) end_ = end;
}

void Capture::stop(const std::exception& cause) noexcept try {
    const os::NoCancellation no_cancellation;
    if (!is_stopped_.exchange(true))
        os::warn(os::text("softhca: capturing to ", name_, " has stopped: ", cause.what()));
} catch (const std::bad_alloc&) {
    os::warn("softhca: capturing has stopped: out of memory");
}

}  // namespace softhca::fabric
