#pragma once

#include <cstdio>

// A live attribute is a sysfs file whose value changes, such as a counter. When a program opens
// one, the provider replaces the descriptor by a snapshot: see boundary/live_names.hpp.
namespace softhca::shim {

/// A cheap filter for paths that may name a live attribute. The path may be relative to any folder.
bool may_be_live(const char* path);

/// These take the result of opening `path`, make it a snapshot if need be, and return it. On an
/// error they close it and fail.
int refreshed(int descriptor, const char* path);
FILE* refreshed(FILE* stream, const char* path);

/// The same for a file that has been opened in place of the attribute at this canonical path.
int refreshed_as(int descriptor, const char* attribute);
FILE* refreshed_as(FILE* stream, const char* attribute);

}  // namespace softhca::shim
