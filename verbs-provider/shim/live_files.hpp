#pragma once

#include <cstdio>

// Lets the provider give a live attribute of the tree its present content.
namespace softhca::shim {

/// Each passes on the result of opening `path`, or closes it and fails. The path may be relative to
/// any folder.
int refreshed(int descriptor, const char* path);
FILE* refreshed(FILE* stream, const char* path);

/// The same for a file that has been opened in place of the attribute at this canonical path.
int refreshed_as(int descriptor, const char* attribute);
FILE* refreshed_as(FILE* stream, const char* attribute);

}  // namespace softhca::shim
