#pragma once

#include <mpi.h>

#include <cstdio>
#include <cstdlib>

inline int rank = 0;
inline int ranks = 0;

inline void require(bool holds, const char* complaint) {
    if (holds) return;
    std::fprintf(stderr, "rank %d: %s\n", rank, complaint);
    MPI_Abort(MPI_COMM_WORLD, 1);
    std::abort();
}
