#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "verbs-provider/library/private_abi.hpp"

// libibverbs reads private fields behind an ibv_mr and an ibv_qp, so a driver's objects start with
// these heads. It reads nothing behind any other public structure.
namespace softhca::library {

struct MrHead {
    enum class Type : int { ordinary = 0, null = 1 };

    ibv_mr mr{};
    Type type = Type::ordinary;
    int access = 0;  ///< As last registered. Tells the library whether fork protection applies.
};

struct QpHead {
    ibv_qp_ex qp{};  ///< Its qp_base is the ibv_qp.
    /// Each release keeps a flag word behind its own ibv_qp_ex. A later one's lies in this room,
    /// and an earlier one's in a member after wr_abort, so those must stay unused.
    std::array<std::uint32_t, 32> room{};

    void set_extended_flag(std::size_t offset) {
        std::memcpy(reinterpret_cast<std::byte*>(this) + offset, &extended_qp_flag,
                    sizeof extended_qp_flag);
    }
};

/// Makes ibv_qp_to_qp_ex succeed on this QP.
void mark_extended(QpHead& head);

}  // namespace softhca::library
