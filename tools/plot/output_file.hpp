#pragma once

#include <filesystem>
#include <string_view>

namespace softhca::plot {

/// A result file, which is checked early so that a long run does not end in a failure to write.
class OutputFile {
public:
    /// Throws an os::Error if the file could not be written. It creates neither the file nor its
    /// folder.
    OutputFile(const std::filesystem::path& folder, std::string_view name);

    const std::filesystem::path& path() const { return path_; }
    void write(std::string_view contents) const;

private:
    std::filesystem::path path_;
};

}  // namespace softhca::plot
