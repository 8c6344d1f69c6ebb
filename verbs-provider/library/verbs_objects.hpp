#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "verbs-provider/library/private_abi.hpp"

// libibverbs reads private fields after an ibv_mr and an ibv_qp, as part of its verbs_mr and
// verbs_qp. A driver's objects therefore start with these structures. Other objects need none.
namespace softhca::library {

struct VerbsMr {
    enum class Type : int { ordinary = 0, null = 1 };

    ibv_mr mr{};
    Type type = Type::ordinary;
    int access = 0;  ///< The access flags. They tell the library whether fork protection applies.
};

struct VerbsQp {
    ibv_qp_ex qp{};  ///< Its qp_base is the ibv_qp.
    /// The library keeps a flag word right after its own ibv_qp_ex. For a later release than our
    /// headers, that word lies in this padding. For an earlier one it lies in a member after
    /// wr_abort, so those members must stay unused.
    std::array<std::uint32_t, 32> room{};

    void set_extended_flag(std::size_t offset) {
        std::memcpy(reinterpret_cast<std::byte*>(this) + offset, &extended_qp_flag,
                    sizeof extended_qp_flag);
    }
};

/// Makes ibv_qp_to_qp_ex succeed on this QP.
void mark_extended(VerbsQp& qp);

}  // namespace softhca::library
