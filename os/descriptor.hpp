#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <utility>

namespace softhca::os {

// Inside a program, our descriptors are hidden: they are kept at high numbers, away from those that
// programs choose, and listed so that the shim can keep the program from closing or replacing them.

/// From now on, every Descriptor is hidden.
void start_hiding_descriptors();
/// Moves a descriptor to a hidden number, and returns that number.
int hide(int descriptor);
/// Closes a descriptor, hidden or not. It is no cancellation point, and leaves errno alone.
void discard(int descriptor);
/// The lowest hidden descriptor from `first` to `last`, or -1. Async-signal-safe.
int first_hidden(unsigned first, unsigned last) noexcept;

/// Owns a file descriptor. If that gets hidden, its number differs from the one given.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) : number_(hide(number)) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() {
        if (number_ >= 0) discard(number_);
    }

    int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    /// Gives the descriptor an ordinary number, and hands it to a caller who will close it.
    int release();
    /// The copy is empty if the process has reached its limit of descriptors.
    Descriptor duplicate() const;

private:
    int number_ = -1;
};

/// A descriptor that the program has been given. It may have closed it and reused the number, so
/// the destructor closes it only if it is still the same file.
class ExportedDescriptor {
public:
    explicit ExportedDescriptor(Descriptor descriptor) : number_(descriptor.release()) {
        fstat(number_, &file_);
    }
    ExportedDescriptor(const ExportedDescriptor&) = delete;
    ~ExportedDescriptor() {
        struct stat now {};
        if (fstat(number_, &now) < 0) return;
        if (now.st_dev == file_.st_dev && now.st_ino == file_.st_ino) discard(number_);
    }

    int get() const { return number_; }

private:
    int number_;
    struct stat file_ {};
};

struct Pipe {
    Descriptor reader;
    Descriptor writer;
};
/// Both ends close on exec. A failure is thrown as "<what>: <reason>".
Pipe make_pipe(int flags = 0, const char* what = "cannot create a pipe");

/// Whether the process could hold `count` more descriptors at once. It tries with copies of `any`.
bool has_room_for_descriptors(std::size_t count, const Descriptor& any);

}  // namespace softhca::os
