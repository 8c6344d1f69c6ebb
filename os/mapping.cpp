#include "os/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/error.hpp"
#include "os/file_size.hpp"

namespace softhca::os {

Mapping::Mapping(const Descriptor& file, std::size_t size, std::size_t offset)
    : data_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                 static_cast<off_t>(offset))),
      size_(size) {
    if (data_ != MAP_FAILED) return;
    const char* limit = errno == ENOMEM ? " (see `ulimit -v`)" : "";
    // After mlockall, each mapping counts as locked memory.
    if (errno == EAGAIN) limit = " (see `ulimit -l`)";
    check(-1, "cannot map ", size, " bytes of shared memory", limit);
}

Mapping::~Mapping() {
    if (data_ != nullptr) munmap(data_, size_);
}

Descriptor create_shared_memory(const char* name, std::size_t size) {
    constexpr auto what = "cannot create shared memory";
    require_file_size(size, what);
    Descriptor file(check(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), what));
    check(ftruncate(file.get(), static_cast<off_t>(size)), what);
    check(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), what);
    return file;
}

bool is_shared_memory(const Descriptor& file, std::size_t size) {
    struct stat status {};
    const int seals = fcntl(file.get(), F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(file.get(), &status) == 0 &&
           static_cast<std::size_t>(status.st_size) == size;
}

}  // namespace softhca::os
