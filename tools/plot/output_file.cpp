#include "tools/plot/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace softhca::plot {
namespace {

/// Tries to open the file, or to create one in its nearest existing folder, since permission bits
/// say nothing about root. Returns -1 and sets errno if that fails.
int probe_for_writing(const std::filesystem::path& file) {
    const os::Descriptor existing(open(file.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    if (existing || errno != ENOENT) return existing.get();

    std::filesystem::path folder = file.parent_path();
    for (std::error_code ignored; folder.has_relative_path();) {
        if (exists(symlink_status(folder, ignored))) break;
        folder = folder.parent_path();
    }
    std::string name = folder / ".softhca-XXXXXX";
    const os::Descriptor trial(mkstemp(name.data()));
    return trial ? unlink(name.c_str()) : -1;
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& folder, std::string_view name)
    : path_(folder / name) {
    if (probe_for_writing(path_) >= 0) return;
    const int code = errno;
    throw os::Error(code, "cannot write ", path_, ": ", std::generic_category().message(code),
                    "; choose another folder with --output");
}

void OutputFile::write(std::string_view contents) const {
    create_directories(path_.parent_path());
    std::ofstream file(path_);
    file << contents << std::flush;
    if (!file) os::check(-1, "cannot write ", path_);
}

}  // namespace softhca::plot
