#include "device/memory/xrc_domain.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/error.hpp"

namespace softhca::device {
namespace {

/// Each process that has a file's domain open holds a read lock on one byte of the fabric's QP
/// directory. The byte's offset is a hash of 61 bits, above the bytes that members lock.
std::uint64_t xrc_lock_offset(std::uint64_t guid, const struct stat& file) {
    const std::uint64_t hash = fabric::mix(fabric::mix(guid, file.st_dev), file.st_ino);
    return hash >> 3 | std::uint64_t{1} << 61;
}

[[noreturn]] void refuse_existing_xrc_domain() {
    throw os::ExpectedError(EINVAL, "O_EXCL is set, and the file has a domain already");
}

/// The errnos are those of Linux's ib_uverbs_open_xrcd. Programs provoke both, to learn which
/// process comes first.
os::Descriptor lock_xrc_domain(const fabric::FabricFolder& folder, std::uint64_t offset,
                               int flags) {
    os::Descriptor directory = fabric::open_directory_file(folder.state());
    struct flock lock {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(offset), .l_len = 1
    };
    constexpr auto cannot_lock = "cannot lock the fabric's QP directory";
    if ((flags & O_CREAT) == 0) {
        struct flock holder = lock;
        os::check(fcntl(directory.get(), F_OFD_GETLK, &holder), cannot_lock);
        if (holder.l_type == F_UNLCK)
            throw os::ExpectedError(EAGAIN, "the file has no domain, and O_CREAT is not set");
        if ((flags & O_EXCL) != 0) refuse_existing_xrc_domain();
    } else if ((flags & O_EXCL) != 0) {
        const int result = fcntl(directory.get(), F_OFD_SETLK, &lock);
        if (result < 0 && errno == EAGAIN) refuse_existing_xrc_domain();
        os::check(result, cannot_lock);
    }
    // This waits only for a process that is between the write lock above and this call.
    lock.l_type = F_RDLCK;
    os::check(TEMP_FAILURE_RETRY(fcntl(directory.get(), F_OFD_SETLKW, &lock)), cannot_lock);
    return directory;
}

}  // namespace

std::shared_ptr<XrcDomain> XrcDomain::open(Context& context, int file, int flags) {
    if (file == -1) {
        if ((flags & O_CREAT) == 0)
            throw os::Error(EINVAL, "a domain without a file needs O_CREAT");
        return std::make_shared<XrcDomain>();
    }
    struct stat status {};
    os::check(fstat(file, &status), "cannot use descriptor ", file);
    const std::uint64_t offset = xrc_lock_offset(context.device().adapter.guid, status);
    const Engine& engine = context.process_state().engine_for(context.adapter());

    // Each opening locks anew, so this process's own domains count like any other's.
    auto domain = std::make_shared<XrcDomain>();
    domain->lock_ = lock_xrc_domain(engine.membership().folder(), offset, flags);
    domain->locker_ = getpid();
    // Hold the inode by O_PATH, since closing a duplicate would release the program's own locks on
    // the file. Without /proc the inode is not held.
    domain->inode_ =
        os::Descriptor(::open(os::text("/proc/thread-self/fd/", file).c_str(), O_PATH | O_CLOEXEC));

    const ExclusiveObjectLock object_lock(context.object_lock());
    auto& known = context.process_state().xrc_domains();
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    if (std::shared_ptr<XrcDomain> earlier = known[offset].lock()) {
        if (earlier->locker_ != domain->locker_) {  // inherited: the parent may release that lock
            std::swap(earlier->lock_, domain->lock_);
            std::swap(earlier->locker_, domain->locker_);
        }
        return earlier;
    }
    known[offset] = domain;
    return domain;
}

// Closing the descriptor would not release the lock while a forked child has a copy of it.
XrcDomain::~XrcDomain() {
    if (locker_ != getpid()) return;
    struct flock whole_file {
        .l_type = F_UNLCK, .l_whence = SEEK_SET
    };
    fcntl(lock_.get(), F_OFD_SETLK, &whole_file);
}

XrcSrqNumber::XrcSrqNumber(Context& context, XrcDomain& domain, SharedReceiveQueue& queue)
    : context_(context),
      domain_(domain),
      engine_(&context.process_state().engine_for(context.adapter())) {
    // Allocated first, so that nothing can throw once the engine knows this object.
    decltype(domain.queues_) entry{{0, &queue}};
    const os::LockGuard control(engine_->control());
    engine_->reserve_qpn();
    const ExclusiveObjectLock object_lock(context.object_lock());
    auto node = entry.extract(0);
    node.key() = value_ = engine_->add_qp(*this);
    domain.queues_.insert(std::move(node));
}

XrcSrqNumber::~XrcSrqNumber() {
    const ExclusiveObjectLock object_lock(context_.object_lock());
    if (engine_ == nullptr) return;
    domain_.queues_.erase(value_);
    engine_->remove_qp(value_, nullptr);
}

/// The SRQ stays the parent's, so a message for it must not land in the child's copy.
void XrcSrqNumber::abandon() {
    domain_.queues_.erase(value_);
    engine_ = nullptr;
}

}  // namespace softhca::device
