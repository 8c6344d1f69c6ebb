#include "fabric/ipc/shared_file.hpp"

#include "os/file_size.hpp"
#include "os/log.hpp"
#include "os/replace_file.hpp"

namespace softhca::fabric {

os::Descriptor open_shared_file(const os::Descriptor& folder, const std::string& name,
                                const FormatTag& tag, int flags) {
    constexpr FormatTag unwritten{{}, 0, 0};
    os::Descriptor file(
        openat(folder.get(), name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!file) return file;
    FormatTag found = unwritten;
    read_record(file, found);
    if (found == tag) return file;
    if (found != unwritten) {
        os::warn(os::text("softhca: the fabric's file '", name, "' is ignored, since it is not in ",
                          "the format of this version of softhca; 'softhca down' removes it"));
    }
    file = {};
    errno = found == unwritten ? ENOENT : EPROTO;
    return file;
}

void create_shared_file(const os::Descriptor& folder, const std::string& name, const FormatTag& tag,
                        std::size_t size) {
    constexpr auto what = "cannot create the fabric's file ";
    if (open_shared_file(folder, name, tag)) return;
    if (errno != ENOENT && errno != EPROTO) os::check(-1, what, name);
    unlinkat(folder.get(), name.c_str(), 0);
    const os::Descriptor file(
        os::check(openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666),
                  what, name));
    allocate_range(file, 0, size);
    // The tag comes last, so a file that has one is long enough to be mapped.
    os::check(write(file.get(), &tag, sizeof tag), what, name);
}

void replace_shared_file(const os::Descriptor& folder, const std::string& name,
                         const FormatTag& tag, std::string_view content) {
    os::replace_file(folder, name, std::string(bytes_of(tag)).append(content));
}

void allocate_range(const os::Descriptor& file, std::size_t offset, std::size_t size) {
    constexpr auto what = "cannot make room in the fabric's folder";
    os::require_file_size(offset + size, what);
    errno = posix_fallocate(file.get(), static_cast<off_t>(offset), static_cast<off_t>(size));
    os::check(-errno, what);
}

}  // namespace softhca::fabric
