#pragma once

#include <rte_ether.h>
#include <rte_mbuf.h>

#include <cstddef>
#include <cstdint>

namespace softhca::dpdk {

/// A port's 802.1Q VLAN. Only this class handles tags, and the rest of the port sees untagged
/// frames.
struct Vlan {
    static constexpr std::uint16_t last_id = 4094;
    static constexpr std::size_t tagged_header_size = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;

    /// 0 means no VLAN. A tag with ID 0 carries only a priority, and counts as no VLAN too.
    std::uint16_t id = 0;

    /// The frame's priority is the precedence in its traffic class.
    void tag(rte_mbuf* frame, std::uint8_t traffic_class = 0) const {
        if (id == 0) return;
        frame->vlan_tci = static_cast<std::uint16_t>(traffic_class >> 5 << 13 | id);
        rte_vlan_insert(&frame);
    }

    /// Whether a frame is of this VLAN. Takes off its tag, unless the NIC or the kernel has.
    bool admit(rte_mbuf* frame) const {
        const auto is_stripped = [&] { return frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED; };
        if (frame->data_len < tagged_header_size) return false;
        if (!is_stripped()) rte_vlan_strip(frame);
        return (is_stripped() ? frame->vlan_tci & 0xfff : 0) == id;
    }
};

}  // namespace softhca::dpdk
