#pragma once

#include <sys/stat.h>

#include "os/descriptor.hpp"
#include "os/hidden_descriptors.hpp"

namespace softhca::os {

/// A descriptor that the program has been given. It may have closed it and reused the number, so
/// the destructor closes it only if it is still the same file.
class LentDescriptor {
public:
    explicit LentDescriptor(Descriptor descriptor) : number_(descriptor.release()) {
        fstat(number_, &file_);
    }
    LentDescriptor(const LentDescriptor&) = delete;
    ~LentDescriptor() {
        struct stat now {};
        if (fstat(number_, &now) < 0) return;
        if (now.st_dev == file_.st_dev && now.st_ino == file_.st_ino) discard(number_);
    }

    int get() const { return number_; }

private:
    int number_;
    struct stat file_ {};
};

}  // namespace softhca::os
