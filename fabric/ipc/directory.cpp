#include "fabric/ipc/directory.hpp"

#include <fcntl.h>

#include "fabric/ipc/fabric_folder.hpp"
#include "os/error.hpp"

namespace softhca::fabric {
namespace {

static_assert(std::atomic<MemberId>::is_always_lock_free, "processes share them");

constexpr auto directory_name = "directory";
constexpr FormatTag directory_format = format_of<QpDirectory::Contents>;

struct flock byte_of(MemberId member) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
}

}  // namespace

os::Descriptor open_directory_file(const os::Descriptor& folder) {
    os::Descriptor file = open_shared_file(folder, directory_name, directory_format, O_RDWR);
    os::check(file.get(), "cannot open the fabric's QP directory");
    return file;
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

std::string lender_socket_name(std::uint64_t guid) {
    return port_socket_name(guid) + "-lender";
}

std::string port_lock_name(std::uint64_t guid) {
    return port_socket_name(guid) + ".lock";
}

QpDirectory QpDirectory::create_in(const os::Descriptor& folder) {
    create_shared_file(folder, directory_name, directory_format, sizeof(Contents));
    return open_in(folder);
}

bool QpDirectory::is_of_other_version(const os::Descriptor& folder) {
    // The untagged file of an older version begins with zeros if it has never had a member.
    return faccessat(folder.get(), directory_name, F_OK, 0) == 0 &&
           !open_shared_file(folder, directory_name, directory_format) &&
           (errno == EPROTO || errno == ENOENT);
}

bool QpDirectory::is_foreign(std::uint32_t qpn) const {
    const std::uint32_t block = qpn / qp_block_size;
    if (block == 0 || owner_of(qpn) != 0) return false;
    const std::uint32_t behind_last =
        (contents().last_block + 2 * usable_qp_blocks - block) % usable_qp_blocks;
    return behind_last >= contents().blocks_passed;
}

void QpDirectory::lock_as_alive(MemberId member) const {
    auto lock = byte_of(member);
    os::check(fcntl(file_->descriptor.get(), F_OFD_SETLK, &lock),
              "cannot lock the fabric's QP directory");
}

bool QpDirectory::is_alive(MemberId member) const {
    auto lock = byte_of(member);
    return fcntl(file_->descriptor.get(), F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

bool QpDirectory::is_stale() const {
    return is_removed(file_->descriptor);
}

}  // namespace softhca::fabric
