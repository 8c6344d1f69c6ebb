#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "daemon/core/state_folder.hpp"
#include "fabric/ipc/protocol.hpp"

namespace softhca::fabric {

/// What the kernel would show under /sys and /dev for one view.
class SysfsTree {
public:
    static constexpr const char* name_prefix = "sysfs-";

    SysfsTree(const device::protocol::Describe& request,
              const device::protocol::AdapterList& adapters);

    /// Returns the name of the tree's folder within `folder`. The name follows from the content, so
    /// a tree is written only once: libibverbs takes a new mtime for a new device.
    std::string publish_in(const StateFolder& folder) const;

private:
    enum class Kind : char { attribute = 'a', link = 'l', node = 'n' };
    struct Entry {
        Kind kind;
        std::string content;
    };

    void add_device(std::size_t index, const device::Adapter& adapter,
                    const device::protocol::Describe& request);
    void add_parent_device(const std::filesystem::path& parent);
    void add_port(const std::filesystem::path& port, const device::Adapter& adapter,
                  const device::protocol::Describe& request);
    void add_to_index(std::string_view name, const device::Adapter& adapter);
    void add_attribute(const std::filesystem::path& file, std::string_view value);
    void add_link(const std::filesystem::path& link, const std::filesystem::path& target);
    void write(const std::filesystem::path& root) const;

    std::map<std::filesystem::path, Entry> entries_;
};

}  // namespace softhca::fabric
