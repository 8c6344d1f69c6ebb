#include "device/link/udp/socket_group.hpp"

#include <linux/filter.h>

#include <algorithm>
#include <vector>

#include "fabric/ipc/directory.hpp"
#include "os/error.hpp"

namespace softhca::device {
namespace {

/// The filter of this many rules fits net.core.optmem_max, which was 20 KiB before Linux 6.9.
constexpr std::size_t max_rules = 512;

static_assert(fabric::qp_block_size == 256, "a block is the upper two bytes of a QP number");

/// The keeper also needs descriptors for source ports and rings.
constexpr std::size_t spare_descriptors = 128;

}  // namespace

SocketGroup::SocketGroup(const LocalAddress& local) : local_(local) {
    // The first socket binds without SO_REUSEPORT, or it would join the group of another fabric.
    sockets_[0] = open_roce_socket(local);
    if (!os::has_room_for_descriptors(size + spare_descriptors, sockets_[0])) return;
    os::check(allow_port_sharing(sockets_[0].get()) ? 0 : -1, "cannot share UDP port 4791");
    for (os::Descriptor& socket : std::span(sockets_).subspan(1))
        socket = open_roce_socket(local, PortUse::shared);

    // Until now the kernel has spread frames over all the sockets.
    steer({});
    for (std::size_t index = 1; index < size; ++index) discard_input(index);
}

void SocketGroup::steer(std::span<const Rule> rules) const {
    std::vector<sock_filter> filter{{.code = BPF_LD | BPF_H | BPF_ABS, .k = block_offset}};
    for (const Rule& rule : rules.first(std::min(rules.size(), max_rules))) {
        filter.push_back({.code = BPF_JMP | BPF_JEQ | BPF_K, .jf = 1, .k = rule.block});
        filter.push_back({.code = BPF_RET | BPF_K, .k = static_cast<std::uint32_t>(rule.socket)});
    }
    filter.push_back({.code = BPF_RET | BPF_K, .k = 0});
    const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
    os::check(setsockopt(sockets_[0].get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program,
                         sizeof program),
              "cannot steer the frames of UDP port 4791");
}

void SocketGroup::discard_input(std::size_t index) const {
    while (recv(sockets_[index].get(), nullptr, 0, MSG_DONTWAIT) >= 0) continue;
}

}  // namespace softhca::device
