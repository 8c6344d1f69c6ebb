#pragma once

#include <span>

// Each prints what the tool of its name would, or throws an os::Error.
namespace softhca::compat {

/// The arguments of main(), with the tool's name first.
using Arguments = std::span<char* const>;

void rdma(Arguments arguments);
void ibdev2netdev(Arguments arguments);
void show_gids(Arguments arguments);

}  // namespace softhca::compat
