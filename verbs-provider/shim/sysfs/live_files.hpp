#pragma once

#include <cstdio>

// Lets the provider put a snapshot in place of a live attribute of the tree: see live_names.hpp.
namespace softhca::shim {

/// A quick test that nearly every other path fails. The path may be relative to any folder.
bool may_be_live(const char* path);

/// Each passes on the result of opening `path`, or closes it and fails.
int refreshed(int descriptor, const char* path);
FILE* refreshed(FILE* stream, const char* path);

/// The same for a file that has been opened in place of the attribute at this canonical path.
int refreshed_as(int descriptor, const char* attribute);
FILE* refreshed_as(FILE* stream, const char* attribute);

}  // namespace softhca::shim
