#pragma once

#include <filesystem>
#include <string_view>

namespace softhca::report {

/// A file that is known to be writable long before there is anything to write.
class OutputFile {
public:
    /// Throws an os::Error if it could not be written. Neither it nor its folder is made yet.
    OutputFile(const std::filesystem::path& folder, std::string_view name);

    const std::filesystem::path& path() const { return path_; }
    void write(std::string_view contents) const;

private:
    std::filesystem::path path_;
};

}  // namespace softhca::report
