#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "os/text.hpp"

namespace softhca::tests {

/// What a process holds.
struct Footprint {
    static Footprint of(pid_t process) {
        const std::filesystem::path folder = os::text("/proc/", process);
        long mapped_pages = 0;
        long resident_pages = 0;
        std::ifstream(folder / "statm") >> mapped_pages >> resident_pages;
        return {std::distance(std::filesystem::directory_iterator(folder / "fd"), {}),
                resident_pages * getpagesize() / 1024};
    }

    long descriptors;
    long resident_kib;
};

}  // namespace softhca::tests
