#pragma once

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

inline constexpr std::size_t grh_size = sizeof(ibv_grh);

inline ibv_ah_attr vector_to(const ibv_gid& gid, std::uint8_t source_index = 1) {
    return {.grh = {.dgid = gid, .sgid_index = source_index, .hop_limit = 9, .traffic_class = 0x60},
            .is_global = 1,
            .port_num = 1};
}

inline Handle<ibv_ah> create_ah(ibv_pd* pd, ibv_ah_attr vector) {
    return own(ibv_create_ah(pd, &vector));
}

}  // namespace softhca::tests
