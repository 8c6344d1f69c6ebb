#include "fabric/telemetry/node_description.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "fabric/telemetry/sysfs_text.hpp"
#include "os/error.hpp"

namespace softhca::fabric {
namespace {

/// The names of the file that was opened last, and of the previous one, which applies until
/// something has been written to the last.
std::pair<std::string, std::string> description_files(std::uint64_t guid) {
    const std::string newest = "node-desc-" + hex_digits(guid, 16);
    return {newest, newest + ".old"};
}

std::optional<NodeDescription> description_in(const os::Descriptor& folder,
                                              const std::string& name) {
    const os::Descriptor file(
        openat(folder.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    NodeDescription text;
    if (!file || read(file.get(), text.characters.data(), text.characters.size()) <= 0)
        return std::nullopt;
    return text;
}

}  // namespace

os::Descriptor open_node_description(const os::Descriptor& folder, std::uint64_t guid) {
    const auto [newest, older] = description_files(guid);
    if (description_in(folder, newest))
        renameat(folder.get(), newest.c_str(), folder.get(), older.c_str());
    os::Descriptor file(os::check(
        openat(folder.get(), newest.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644),
        "cannot keep the node's description"));
    fchmod(file.get(), 0644);  // whatever the umask
    return file;
}

std::optional<NodeDescription> read_node_description(const os::Descriptor& folder,
                                                     std::uint64_t guid) {
    const auto [newest, older] = description_files(guid);
    const std::optional<NodeDescription> text = description_in(folder, newest);
    return text ? text : description_in(folder, older);
}

}  // namespace softhca::fabric
