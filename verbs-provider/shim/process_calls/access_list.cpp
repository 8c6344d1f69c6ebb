#include "verbs-provider/shim/process_calls/access_list.hpp"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <span>
#include <utility>

namespace softhca::shim {
namespace {

constexpr const char* acl_attribute = "system.posix_acl_access";
constexpr std::uint32_t no_id = ACL_UNDEFINED_ID;

/// An ACL in the kernel's format: little-endian entries, ordered by tag and then by id.
class AccessList {
public:
    bool read(int file, mode_t mode) {
        constexpr std::size_t room_to_grow = 2 * sizeof(Entry);
        const ssize_t size = fgetxattr(file, acl_attribute, &list_, sizeof list_ - room_to_grow);
        if (size >= 0) {
            count_ = (size - sizeof list_.header) / sizeof(Entry);
            return true;
        }
        allow(ACL_USER_OBJ, no_id, mode >> 6);
        allow(ACL_GROUP_OBJ, no_id, mode >> 3);
        allow(ACL_OTHER, no_id, mode);
        return errno == ENODATA;
    }

    bool write(int file) const {
        const std::size_t size = sizeof list_.header + count_ * sizeof(Entry);
        return fsetxattr(file, acl_attribute, &list_, size, 0) == 0;
    }

    /// Takes away the rights that the mask cancels, so that a wider mask will not revive them.
    void apply_mask(mode_t mask) {
        for (Entry& entry : entries()) {
            const bool is_masked = le16toh(entry.e_tag) & (ACL_USER | ACL_GROUP_OBJ | ACL_GROUP);
            if (is_masked) entry.e_perm &= htole16(mask & S_IRWXO);
        }
    }

    void allow(std::uint16_t tag, std::uint32_t id, mode_t rights) {
        const auto key = [](const Entry& entry) {
            return std::pair(le16toh(entry.e_tag), le32toh(entry.e_id));
        };
        const auto place = std::ranges::lower_bound(entries(), std::pair(tag, id), {}, key);
        if (place == entries().end() || key(*place) != std::pair(tag, id)) {
            std::copy_backward(place, entries().end(), entries().end() + 1);
            *place = {htole16(tag), 0, htole32(id)};
            ++count_;
        }
        place->e_perm |= htole16(rights & S_IRWXO);
    }

private:
    using Entry = posix_acl_xattr_entry;
    static constexpr std::size_t max_entries = 128;

    std::span<Entry> entries() { return {list_.entries.data(), count_}; }

    struct {
        posix_acl_xattr_header header{htole32(POSIX_ACL_XATTR_VERSION)};
        std::array<Entry, max_entries> entries{};
    } list_;
    std::size_t count_ = 0;
};

}  // namespace

bool grant(int file, uid_t user, mode_t rights) {
    struct stat status {};
    AccessList list;
    if (fstat(file, &status) < 0 || !list.read(file, status.st_mode)) return false;
    const mode_t mask = status.st_mode >> 3;  // with an ACL, the group's bits show its mask
    list.apply_mask(mask);
    list.allow(ACL_USER, user, rights);
    list.allow(ACL_MASK, no_id, mask | rights);
    return list.write(file);
}

}  // namespace softhca::shim
