#include "device/context/context.hpp"

#include <endian.h>
#include <unistd.h>

#include <bit>
#include <string_view>

#include "fabric/config/limits.hpp"
#include "fabric/telemetry/stats_snapshot.hpp"

namespace softhca::device {
namespace {

ibv_mtu mtu_of(std::uint32_t bytes) {
    return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

}  // namespace

Context::Context(ProcessState& process_state, const fabric::DeviceView::Device& device,
                 RandomSource random)
    : process_state_(process_state),
      device_(device),
      async_reader_(os::make_pipe().reader),
      async_events_(async_reader_.get(), EventQueue::Kind::asynchronous),
      keys_(process_state.object_lock(), std::move(random)),
      port_(process_state.port_state(device.adapter)) {
    process_state.open(device.adapter, async_events_);
}

void Context::check_call(std::string_view verb, Call call) {
    if (is_dead() && call == Call::use) {
        throw os::Error(EIO,
                        "the device has failed; destroy its objects, close it and open it again");
    }
    check_fast_call(verb);
}

ibv_device_attr_ex Context::query_device() const {
    const auto most = [this](fabric::Limit which) { return static_cast<int>(limit(which)); };
    ibv_device_attr_ex extended{};
    ibv_device_attr& device = extended.orig_attr;
    std::string_view(SOFTHCA_VERSION).copy(device.fw_ver, sizeof device.fw_ver - 1);
    device.node_guid = device.sys_image_guid = htobe64(adapter().guid);
    device.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                              IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
                              IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS |
                              IBV_DEVICE_XRC;
    device.vendor_id = 0x020000;  // a locally administered OUI: programs take 0 for an error
    device.phys_port_cnt = 1;
    device.max_pkeys = adapter().is_infiniband() ? fabric::pkey_table_size : 1;
    device.local_ca_ack_delay = 15;

    device.max_pd = most(fabric::Limit::max_pd);
    device.max_mr = most(fabric::Limit::max_mr);
    device.max_mr_size = limit(fabric::Limit::max_mr_size);
    device.page_size_cap = -static_cast<std::uint64_t>(getpagesize());
    device.max_cq = most(fabric::Limit::max_cq);
    device.max_cqe = most(fabric::Limit::max_cqe);
    device.max_qp = most(fabric::Limit::max_qp);
    device.max_qp_wr = most(fabric::Limit::max_qp_wr);
    device.max_sge = device.max_sge_rd = most(fabric::Limit::max_sge);
    device.max_qp_rd_atom = most(fabric::Limit::max_qp_rd_atom);
    device.max_qp_init_rd_atom = most(fabric::Limit::max_qp_init_rd_atom);
    device.max_res_rd_atom = device.max_qp * device.max_qp_rd_atom;
    device.max_mw = most(fabric::Limit::max_mw);
    device.max_srq = most(fabric::Limit::max_srq);
    device.max_srq_wr = most(fabric::Limit::max_srq_wr);
    device.max_srq_sge = device.max_sge;
    device.max_ah = most(fabric::Limit::max_ah);
    device.max_mcast_grp = fabric::Subscriptions::capacity;
    device.max_mcast_qp_attach = fabric::limits::queue_pairs;
    device.max_total_mcast_qp_attach =
        fabric::Subscriptions::capacity * fabric::limits::queue_pairs;
    device.atomic_cap = process_state_.chaos().allows(fabric::Freedom::hca_atomics)
                            ? IBV_ATOMIC_HCA
                            : IBV_ATOMIC_GLOB;

    extended.device_cap_flags_ex = device.device_cap_flags;
    extended.phys_port_cnt_ex = device.phys_port_cnt;
    extended.max_dm_size = fabric::limits::device_memory;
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
    fabric::limits::require("the port number", port, only_port, only_port);
    constexpr std::uint8_t width_4x = 2;
    constexpr std::uint8_t speed_edr = 32;
    constexpr std::uint8_t link_up = 5;
    constexpr std::uint8_t disabled = 3;
    const bool is_up = port_.is_up();
    ibv_port_attr attributes{.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                             .max_mtu = mtu_of(transport::max_mtu),
                             .active_mtu = mtu_of(active_mtu()),
                             .gid_tbl_len = fabric::gid_table_size,
                             .port_cap_flags = IBV_PORT_IP_BASED_GIDS,
                             .max_msg_sz = transport::max_message_size,
                             .pkey_tbl_len = 1,
                             .max_vl_num = 1,
                             .active_width = width_4x,
                             .active_speed = speed_edr,
                             .phys_state = is_up ? link_up : disabled,
                             .link_layer = IBV_LINK_LAYER_ETHERNET,
                             .flags = IBV_QPF_GRH_REQUIRED};
    if (adapter().is_infiniband()) describe_end_port(attributes);
    return attributes;
}

void Context::describe_end_port(ibv_port_attr& attributes) const {
    const fabric::Counters totals = port_totals(process_state_.settings(), adapter().guid);
    const SharedObjectLock lock(process_state_.object_lock());
    const fabric::EndPort& port = port_.end_port();
    if (!port_.condition().is_port_down) {
        attributes.state = static_cast<ibv_port_state>(port.state);
        attributes.phys_state = static_cast<std::uint8_t>(port.physical_state);
    }
    attributes.gid_tbl_len = fabric::guid_table_size;
    attributes.port_cap_flags = port.capabilities;
    const auto in_16_bits = [&](fabric::Counter which) {
        return static_cast<std::uint16_t>(std::min<std::uint64_t>(totals[which], UINT16_MAX));
    };
    attributes.bad_pkey_cntr = in_16_bits(fabric::Counter::bad_pkey);
    attributes.qkey_viol_cntr = in_16_bits(fabric::Counter::bad_qkey);
    attributes.pkey_tbl_len = fabric::pkey_table_size;
    attributes.lid = port.lid;
    attributes.sm_lid = port.sm_lid;
    attributes.lmc = port.lmc;
    attributes.sm_sl = port.sm_sl;
    attributes.subnet_timeout = port.subnet_timeout;
    attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
    attributes.flags = 0;
}

}  // namespace softhca::device
