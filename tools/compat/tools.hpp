#pragma once

#include <span>

// Each prints what the tool of its name would, or throws an os::Error.
namespace softhca::stand_ins {

/// As main gets them, with the tool's name first.
using Arguments = std::span<char* const>;

void rdma(Arguments arguments);
void ibdev2netdev(Arguments arguments);
void show_gids(Arguments arguments);

}  // namespace softhca::stand_ins
