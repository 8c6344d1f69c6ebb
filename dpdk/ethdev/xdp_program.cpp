#include "dpdk/ethdev/xdp_program.hpp"

#include <linux/bpf.h>
#include <linux/if_link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "dpdk/eal/close_on_fork.hpp"
#include "os/error.hpp"
#include "transport/wire/ethernet.hpp"
#include "transport/wire/layout.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::dpdk {
namespace {

/// A byte that a frame must have.
struct Match {
    std::size_t offset;
    std::uint8_t value;
    std::uint8_t mask = 0xff;
};

/// What makes a frame one of RoCE for this address, in the order of the offsets.
std::vector<Match> pattern_for(const transport::IpAddress& address, Vlan vlan) {
    namespace layout = transport::layout;
    std::vector<Match> pattern;
    const auto add_word = [&](std::size_t offset, unsigned value, unsigned mask = 0xffff) {
        pattern.push_back(
            {offset, static_cast<std::uint8_t>(value >> 8), static_cast<std::uint8_t>(mask >> 8)});
        pattern.push_back(
            {offset + 1, static_cast<std::uint8_t>(value), static_cast<std::uint8_t>(mask)});
    };
    if (vlan.id != 0) add_word(12, RTE_ETHER_TYPE_VLAN);
    if (vlan.id != 0) add_word(14, vlan.id, 0xfff);
    const std::size_t ip = vlan.id != 0 ? Vlan::tagged_header_size : RTE_ETHER_HDR_LEN;
    add_word(ip - 2, static_cast<unsigned>(transport::ether_type_of(address)));
    if (address.is_v4()) {
        pattern.push_back({ip, 0x45});  // no options
        add_word(ip + 6, 0, 0x3fff);    // not a fragment
    }
    pattern.push_back({ip + (address.is_v4() ? 9 : 6), layout::udp::protocol});
    const std::size_t udp = ip + (address.is_v4() ? layout::ipv4::size : layout::ipv6::size);
    std::size_t offset = udp - address.raw().size();
    for (const std::uint8_t byte : address.raw()) pattern.push_back({offset++, byte});
    add_word(udp + 2, transport::roce_port);
    return pattern;
}

/// Writes the program's instructions, so that building softhca needs no compiler for BPF.
class Assembler {
public:
    Assembler() {
        emit(BPF_LDX | BPF_MEM | BPF_W, frame, context, offsetof(xdp_md, data));
        emit(BPF_LDX | BPF_MEM | BPF_W, frame_end, context, offsetof(xdp_md, data_end));
    }

    void pass_if_longer_than(std::size_t size) {
        emit(BPF_ALU64 | BPF_MOV | BPF_X, scratch, frame);
        emit(BPF_ALU64 | BPF_ADD, scratch, 0, 0, size + 1);
        emit(BPF_JMP | BPF_JGT | BPF_X, scratch, frame_end, 2);
        emit(BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, XDP_PASS);
        emit(BPF_JMP | BPF_EXIT);
    }

    /// A frame that does not match goes on to what is written next.
    void redirect_if(const std::vector<Match>& pattern, const os::Descriptor& sockets) {
        std::vector<std::size_t> mismatches;
        emit(BPF_ALU64 | BPF_MOV | BPF_X, scratch, frame);
        emit(BPF_ALU64 | BPF_ADD, scratch, 0, 0, pattern.back().offset + 1);
        mismatches.push_back(emit(BPF_JMP | BPF_JGT | BPF_X, scratch, frame_end));
        for (const Match& match : pattern) {
            emit(BPF_LDX | BPF_MEM | BPF_B, scratch, frame, match.offset);
            emit(BPF_ALU64 | BPF_AND, scratch, 0, 0, match.mask);
            mismatches.push_back(emit(BPF_JMP | BPF_JNE, scratch, 0, 0, match.value));
        }

        // return bpf_redirect_map(sockets, context->rx_queue_index, XDP_PASS);
        emit(BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, context, offsetof(xdp_md, rx_queue_index));
        emit(BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, sockets.get());
        emit(0);  // the upper half of that operand
        emit(BPF_ALU64 | BPF_MOV, BPF_REG_3, 0, 0, XDP_PASS);
        emit(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_redirect_map);
        const std::size_t last = emit(BPF_JMP | BPF_EXIT);
        for (const std::size_t jump : mismatches)
            code_[jump].off = static_cast<std::int16_t>(last - jump);
    }

    std::vector<bpf_insn> pass_the_rest() {
        emit(BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, XDP_PASS);
        emit(BPF_JMP | BPF_EXIT);
        return code_;
    }

private:
    static constexpr std::uint8_t context = BPF_REG_1, frame = BPF_REG_6, frame_end = BPF_REG_7,
                                  scratch = BPF_REG_8;

    /// Returns the instruction's index.
    std::size_t emit(std::uint8_t opcode, std::uint8_t destination = 0, std::uint8_t source = 0,
                     std::size_t offset = 0, std::size_t operand = 0) {
        bpf_insn& instruction =
            code_.emplace_back(bpf_insn{.code = opcode,
                                        .off = static_cast<std::int16_t>(offset),
                                        .imm = static_cast<std::int32_t>(operand)});
        instruction.dst_reg = destination & 0xf;
        instruction.src_reg = source & 0xf;
        return code_.size() - 1;
    }

    std::vector<bpf_insn> code_;
};

/// Calls bpf(2) with what `fill` writes. The kernel demands that all other bytes be zero.
int call_bpf(bpf_cmd command, auto fill) {
    bpf_attr attributes;
    std::memset(&attributes, 0, sizeof attributes);
    fill(attributes);
    return static_cast<int>(syscall(SYS_bpf, command, &attributes, sizeof attributes));
}

std::uintptr_t address_of(const void* object) {
    return reinterpret_cast<std::uintptr_t>(object);
}

os::Descriptor checked(int descriptor, const char* what) {
    if (descriptor >= 0) return os::Descriptor(descriptor);
    if (errno == EPERM) {
        throw os::Error(EPERM, "may not load an XDP program; run as root, or give the program ",
                        "CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK");
    }
    if (errno == EBUSY || errno == EEXIST) {
        throw os::Error(EBUSY, "the interface has an XDP program already, which `ip link` shows; ",
                        "use net_af_packet0 beside it");
    }
    throw os::Error(ENOTSUP, what, ": ", std::strerror(errno),
                    "; af_xdp needs Linux 5.9 with CONFIG_XDP_SOCKETS, so try net_af_packet0");
}

}  // namespace

XdpProgram::XdpProgram(unsigned interface, std::uint32_t queue,
                       std::span<const transport::IpAddress> addresses, Vlan vlan,
                       std::size_t longest_frame)
    : queue_(queue) {
    const int map = call_bpf(BPF_MAP_CREATE, [&](bpf_attr& call) {
        call.map_type = BPF_MAP_TYPE_XSKMAP;
        call.key_size = call.value_size = sizeof(std::uint32_t);
        call.max_entries = queue + 1;
    });
    sockets_ = checked(map, "cannot create a map of XDP sockets");

    Assembler assembler;
    assembler.pass_if_longer_than(longest_frame);
    for (const auto& address : addresses)
        assembler.redirect_if(pattern_for(address, vlan), sockets_);
    const std::vector<bpf_insn> code = assembler.pass_the_rest();
    const int loaded = call_bpf(BPF_PROG_LOAD, [&](bpf_attr& call) {
        call.prog_type = BPF_PROG_TYPE_XDP;
        call.insn_cnt = static_cast<std::uint32_t>(code.size());
        call.insns = address_of(code.data());
        call.license = address_of("MIT");
        std::string_view("softhca").copy(call.prog_name, sizeof call.prog_name);
    });
    const os::Descriptor program = checked(loaded, "cannot load the XDP program");

    const auto attach = [&](std::uint32_t mode) {
        return call_bpf(BPF_LINK_CREATE, [&](bpf_attr& call) {
            call.link_create.prog_fd = program.get();
            call.link_create.target_ifindex = interface;
            call.link_create.attach_type = BPF_XDP;
            call.link_create.flags = mode;
        });
    };
    // A driver may lack XDP altogether, or refuse it with its present MTU or offloads.
    const int native = attach(XDP_FLAGS_DRV_MODE);
    is_generic_ = native < 0;
    link_ =
        checked(is_generic_ ? attach(XDP_FLAGS_SKB_MODE) : native, "cannot attach the XDP program");
    close_on_fork(link_.get());
}

XdpProgram::~XdpProgram() {
    cancel_close_on_fork(link_.get());
}

void XdpProgram::redirect_to(int socket) const {
    const int result = call_bpf(BPF_MAP_UPDATE_ELEM, [&](bpf_attr& call) {
        call.map_fd = sockets_.get();
        call.key = address_of(&queue_);
        call.value = address_of(&socket);
    });
    os::check(result, "cannot give the XDP program its socket");
}

}  // namespace softhca::dpdk
