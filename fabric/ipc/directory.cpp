#include "fabric/ipc/directory.hpp"

#include <fcntl.h>

#include "fabric/ipc/fabric_folder.hpp"
#include "os/error.hpp"

namespace softhca::device {
namespace {

static_assert(std::atomic<MemberId>::is_always_lock_free, "processes share them");

struct flock byte_of(MemberId member) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
}

}  // namespace

os::Descriptor open_directory_file(const os::Descriptor& folder, int flags) {
    return os::Descriptor(
        os::check(openat(folder.get(), "directory", flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0666),
                  "cannot open the fabric's QP directory"));
}

std::string member_socket_name(MemberId member) {
    return os::text(member_socket_prefix, member);
}

std::string relay_socket_name(MemberId member) {
    return member_socket_name(member) + "-relay";
}

std::string port_socket_name(std::uint64_t guid) {
    return os::text("port-", std::hex, guid);
}

std::string port_lock_name(std::uint64_t guid) {
    return port_socket_name(guid) + ".lock";
}

Directory::Directory(os::Descriptor file)
    : file_(std::move(file)), mapping_(file_, sizeof(Contents)) {}

Directory Directory::create_in(const os::Descriptor& folder) {
    os::Descriptor file = open_directory_file(folder, O_CREAT);
    // With a sparse file, a full disk would be a SIGBUS later.
    errno = posix_fallocate(file.get(), 0, sizeof(Contents));
    os::check(-errno, "cannot make room for the fabric's QP directory");
    return Directory(std::move(file));
}

Directory Directory::open_in(const os::Descriptor& folder) {
    return Directory(open_directory_file(folder));
}

bool Directory::is_foreign(std::uint32_t qpn) const {
    const std::uint32_t block = qpn / qp_block_size;
    if (block == 0 || owner_of(qpn) != 0) return false;
    const std::uint32_t behind_last =
        (contents().last_block + 2 * usable_qp_blocks - block) % usable_qp_blocks;
    return behind_last >= contents().blocks_passed;
}

void Directory::prove_alive(MemberId member) const {
    auto lock = byte_of(member);
    os::check(fcntl(file_.get(), F_OFD_SETLK, &lock), "cannot lock the fabric's QP directory");
}

bool Directory::is_alive(MemberId member) const {
    auto lock = byte_of(member);
    return fcntl(file_.get(), F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

bool Directory::is_stale() const {
    return is_removed(file_);
}

}  // namespace softhca::device
