#pragma once

// Inside a program, our descriptors are not the program's to close or replace. They are kept at
// high numbers, clear of those that programs choose, and listed for the shim to protect.
namespace softhca::os {

/// From now on, every Descriptor is hidden.
void start_hiding_descriptors();

/// Moves a descriptor out of the program's way, and returns its number.
int hide(int descriptor);
/// Gives it an ordinary number again.
int reveal(int descriptor);
/// Closes a descriptor, hidden or not. It is no cancellation point, and leaves errno alone.
void discard(int descriptor);

/// The lowest hidden descriptor from `first` to `last`, or -1. Async-signal-safe.
int first_hidden(unsigned first, unsigned last) noexcept;

}  // namespace softhca::os
