#include "device/context.hpp"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <string_view>

#include "device/limits.hpp"

namespace softhca::device {
namespace {

/// The writing end is not kept: EventQueue opens its own.
os::Descriptor pipe_reader() {
    std::array<int, 2> ends{};
    os::check(pipe2(ends.data(), O_CLOEXEC), "cannot create a pipe");
    const os::Descriptor writer(ends[1]);
    return os::Descriptor(ends[0]);
}

ibv_mtu mtu_of(std::uint32_t bytes) {
    return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

}  // namespace

Context::Context(Attachment& attachment, const View::Device& device)
    : attachment_(attachment),
      device_(device),
      async_reader_(pipe_reader()),
      async_events_(async_reader_.get(), EventQueue::Kind::asynchronous),
      port_(attachment.port_state(device.adapter)) {
    attachment.open(device.adapter, async_events_);
}

ibv_device_attr_ex Context::query_device() const {
    ibv_device_attr_ex extended{};
    ibv_device_attr& device = extended.orig_attr;
    std::string_view(SOFTHCA_VERSION).copy(device.fw_ver, sizeof device.fw_ver - 1);
    device.node_guid = device.sys_image_guid = htobe64(adapter().guid);
    device.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                              IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
                              IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC;
    device.vendor_id = 0x020000;  // a locally administered OUI: programs take 0 for an error
    device.phys_port_cnt = 1;
    device.max_pkeys = 1;
    device.local_ca_ack_delay = 15;

    device.max_pd = limits::protection_domains;
    device.max_mr = limits::memory_regions;
    device.max_mr_size = ~std::uint64_t{0};
    device.page_size_cap = -static_cast<std::uint64_t>(getpagesize());
    device.max_cq = limits::completion_queues;
    device.max_cqe = limits::completion_entries;
    device.max_qp = limits::queue_pairs;
    device.max_qp_wr = limits::queue_depth;
    device.max_sge = device.max_sge_rd = limits::scatter_entries;
    device.max_qp_rd_atom = limits::rd_atomic;
    device.max_qp_init_rd_atom = limits::initiated_rd_atomic;
    device.max_res_rd_atom = limits::queue_pairs * limits::rd_atomic;
    device.max_mw = limits::memory_windows;
    device.max_srq = limits::shared_receive_queues;
    device.max_srq_wr = limits::queue_depth;
    device.max_srq_sge = limits::scatter_entries;
    device.max_ah = limits::address_handles;
    device.max_mcast_grp = Subscriptions::capacity;
    device.max_mcast_qp_attach = limits::queue_pairs;
    device.max_total_mcast_qp_attach = Subscriptions::capacity * limits::queue_pairs;
    device.atomic_cap = IBV_ATOMIC_GLOB;

    extended.device_cap_flags_ex = device.device_cap_flags;
    extended.phys_port_cnt_ex = device.phys_port_cnt;
    extended.max_dm_size = limits::device_memory;
    extended.hca_core_clock = 1'000'000;  // in kHz: it counts nanoseconds
    extended.completion_timestamp_mask = ~std::uint64_t{0};

    constexpr std::uint32_t datagram =
        IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
    constexpr std::uint32_t unreliable = datagram | IBV_ODP_SUPPORT_WRITE;
    constexpr std::uint32_t reliable = unreliable | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
    extended.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                         {reliable, unreliable, datagram}};
    extended.xrc_odp_caps = reliable & ~IBV_ODP_SUPPORT_RECV;
    return extended;
}

ibv_port_attr Context::query_port(std::uint8_t port) const {
    limits::require("the port number", port, only_port, only_port);
    constexpr std::uint8_t width_4x = 2;
    constexpr std::uint8_t speed_edr = 32;
    constexpr std::uint8_t link_up = 5;
    constexpr std::uint8_t disabled = 3;
    const bool is_up = port_.is_up();
    return {.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
            .max_mtu = mtu_of(transport::max_mtu),
            .active_mtu = mtu_of(active_mtu()),
            .gid_tbl_len = gid_table_size,
            .port_cap_flags = IBV_PORT_IP_BASED_GIDS,
            .max_msg_sz = transport::max_message_size,
            .pkey_tbl_len = 1,
            .max_vl_num = 1,
            .active_width = width_4x,
            .active_speed = speed_edr,
            .phys_state = is_up ? link_up : disabled,
            .link_layer = IBV_LINK_LAYER_ETHERNET,
            .flags = IBV_QPF_GRH_REQUIRED};
}

}  // namespace softhca::device
