// The uverbs node. It answers the few commands that libibverbs sends to the kernel without asking
// the provider.

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/provider/provider.hpp"

namespace softhca::shim {
namespace {

// Returns the read end of a pipe that has no writer.
int open_uverbs(std::string_view /*name*/, int /*flags*/) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) < 0) return -1;
    close(ends[1]);
    return ends[0];
}

int create_completion_channel(std::uint64_t response_address, std::size_t response_size) {
    ib_uverbs_create_comp_channel_resp response{};
    if (response_size < sizeof response) return fail(ENOSPC);
    if (!response_address) return fail(EFAULT);

    const int channel = call_provider(&ProviderHooks::open_completion_channel);
    if (channel < 0) return fail(-channel);
    response.fd = channel;
    std::memcpy(reinterpret_cast<void*>(response_address), &response, sizeof response);
    return 0;
}

ssize_t write_uverbs(int, ino_t, const void* data, std::size_t size) {
    struct {
        ib_uverbs_cmd_hdr header;
        ib_uverbs_create_comp_channel body;
    } request{};
    if (size < sizeof request.header) return fail(EINVAL);
    if (!data) return fail(EFAULT);
    std::memcpy(&request, data, std::min(size, sizeof request));
    if (request.header.command != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) return fail(EOPNOTSUPP);
    if (size != sizeof request) return fail(EINVAL);
    const std::size_t response_size = request.header.out_words * sizeof(std::uint32_t);
    if (create_completion_channel(request.body.response, response_size) < 0) return -1;
    return static_cast<ssize_t>(size);
}

// An attribute that is missing reads as zeros.
ib_uverbs_attr attribute(const ib_uverbs_ioctl_hdr& request, std::uint16_t id) {
    for (const ib_uverbs_attr& candidate : std::span(&request.attrs[0], request.num_attrs)) {
        if (candidate.attr_id == id) return candidate;
    }
    return {};
}

int invoke_write(const ib_uverbs_ioctl_hdr& request) {
    const ib_uverbs_attr response = attribute(request, UVERBS_ATTR_CORE_OUT);
    switch (attribute(request, UVERBS_ATTR_WRITE_CMD).data) {
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
        return create_completion_channel(response.data, response.len);
    // libibverbs tests whether this ioctl works with a query that has no room for its answer.
    case IB_USER_VERBS_CMD_QUERY_DEVICE: return fail(response.len ? EOPNOTSUPP : ENOSPC);
    default: return fail(EOPNOTSUPP);
    }
}

/// Cuts the value off, or pads it with zeros, as the kernel does for a caller of another version.
template <typename Value>
void copy_out(std::uint64_t address, std::size_t room, const Value& value) {
    std::memset(reinterpret_cast<void*>(address), 0, room);
    std::memcpy(reinterpret_cast<void*>(address), &value, std::min(room, sizeof value));
}

int query_gid(ino_t node, std::uint32_t index, ib_uverbs_gid_entry& entry) {
    return call_provider<current_hooks>(&ProviderHooks::query_gid, node, index, entry);
}

int query_gid_entry(ino_t node, const ib_uverbs_ioctl_hdr& request) {
    const auto index = attribute(request, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX).data;
    ib_uverbs_gid_entry entry{};
    const int error = query_gid(node, static_cast<std::uint32_t>(index), entry);
    // No context has this node open. This error makes libibverbs read sysfs instead.
    if (error == EPROTONOSUPPORT) return fail(error);
    if (attribute(request, UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS).data != 0 ||
        attribute(request, UVERBS_ATTR_QUERY_GID_ENTRY_PORT).data != 1) {
        return fail(EINVAL);
    }
    if (error != 0) return fail(error);
    const ib_uverbs_attr result = attribute(request, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY);
    if (!result.data) return fail(EFAULT);
    copy_out(result.data, result.len, entry);
    return 0;
}

int query_gid_table(ino_t node, const ib_uverbs_ioctl_hdr& request) {
    ib_uverbs_gid_entry entry{};
    if (const int error = query_gid(node, 0, entry); error != 0 && error != ENODATA)
        return fail(error);
    const auto entry_size = attribute(request, UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE).data;
    const ib_uverbs_attr table = attribute(request, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
    const ib_uverbs_attr total = attribute(request, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES);
    if (entry_size == 0 || attribute(request, UVERBS_ATTR_QUERY_GID_TABLE_FLAGS).data != 0)
        return fail(EINVAL);
    if (!table.data || !total.data) return fail(EFAULT);
    std::uint64_t count = 0;
    for (std::uint32_t index = 0;; ++index) {
        const int error = query_gid(node, index, entry);
        if (error == ENODATA) continue;
        if (error == EINVAL) break;  // past the last entry
        if (error != 0) return fail(error);
        if (count == table.len / entry_size) return fail(EINVAL);
        copy_out(table.data + count++ * entry_size, entry_size, entry);
    }
    copy_out(total.data, total.len, count);
    return 0;
}

int ioctl_uverbs(int, ino_t node, unsigned long number, void* argument) {
    if (static_cast<std::uint32_t>(number) != RDMA_VERBS_IOCTL) return fail(ENOTTY);
    if (!argument) return fail(EFAULT);
    const auto& request = *static_cast<const ib_uverbs_ioctl_hdr*>(argument);
    if (request.length != sizeof request + request.num_attrs * sizeof(ib_uverbs_attr)) {
        return fail(EINVAL);
    }
    if (request.object_id != UVERBS_OBJECT_DEVICE) return fail(EOPNOTSUPP);
    switch (request.method_id) {
    case UVERBS_METHOD_INVOKE_WRITE: return invoke_write(request);
    case UVERBS_METHOD_QUERY_GID_ENTRY: return query_gid_entry(node, request);
    case UVERBS_METHOD_QUERY_GID_TABLE: return query_gid_table(node, request);
    default: return fail(EOPNOTSUPP);
    }
}

}  // namespace

// libibverbs calls stat on each node before it matches drivers. Registering the driver then works
// however late the library was loaded.
constinit const NodeKind uverbs_node{
    .name_prefix = "uverbs",
    .on_stat = [] { call_provider(&ProviderHooks::register_driver); },
    .open = open_uverbs,
    .write = write_uverbs,
    .ioctl = ioctl_uverbs,
};

}  // namespace softhca::shim
