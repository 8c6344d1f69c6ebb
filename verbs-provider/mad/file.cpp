#include "verbs-provider/mad/file.hpp"

#include <endian.h>
#include <rdma/ib_user_mad.h>

#include <cstring>

namespace softhca::provider::mad {
namespace {

using transport::mad::Envelope;

Envelope envelope_of(const ib_user_mad_hdr& header) {
    return {.agent = header.id,
            .timeout_ms = header.timeout_ms,
            .retries = header.retries,
            .address = {.gid = transport::IpAddress::from(header.gid),
                        .qp = be32toh(header.qpn),
                        .flow_label = be32toh(header.flow_label),
                        .lid = be16toh(header.lid),
                        .pkey_index = header.pkey_index,
                        .service_level = header.sl,
                        .path_bits = header.path_bits,
                        .has_grh = header.grh_present,
                        .gid_index = header.gid_index,
                        .hop_limit = header.hop_limit,
                        .traffic_class = header.traffic_class}};
}

ib_user_mad_hdr header_of(const Envelope& envelope, std::size_t length) {
    const transport::mad::Address& address = envelope.address;
    ib_user_mad_hdr header{.id = envelope.agent,
                           .status = static_cast<std::uint32_t>(envelope.status),
                           .timeout_ms = envelope.timeout_ms,
                           .retries = envelope.retries,
                           .length = static_cast<std::uint32_t>(length),
                           .qpn = htobe32(address.qp),
                           .lid = htobe16(address.lid),
                           .sl = address.service_level,
                           .path_bits = address.path_bits,
                           .grh_present = address.has_grh,
                           .gid_index = address.gid_index,
                           .hop_limit = address.hop_limit,
                           .traffic_class = address.traffic_class,
                           .flow_label = htobe32(address.flow_label),
                           .pkey_index = address.pkey_index};
    std::ranges::copy(address.gid.bytes, header.gid);
    return header;
}

/// Programs need not align what they pass.
template <typename Request>
Request copy_of(const void* argument) {
    if (argument == nullptr) throw os::Error(EFAULT, "the ioctl's argument is null");
    Request request;
    std::memcpy(&request, argument, sizeof request);
    return request;
}

template <typename Request>
transport::mad::Registration registration_of(const Request& request, std::uint32_t oui) {
    transport::mad::Registration registration{
        .oui = oui,
        .qp = request.qpn,
        .management_class = static_cast<transport::mad::Class>(request.mgmt_class),
        .class_version = request.mgmt_class_version,
        .rmpp_version = request.rmpp_version};
    std::memcpy(registration.methods.data(), request.method_mask, sizeof registration.methods);
    return registration;
}

}  // namespace

std::size_t File::header_size() const {
    return has_pkey_index_ ? sizeof(ib_user_mad_hdr) : sizeof(ib_user_mad_hdr_old);
}

ssize_t File::read(int reader, transport::MutableBytes buffer) {
    const std::size_t room = buffer.size() - std::min(buffer.size(), header_size());
    const auto arrival = session_.fetch(reader, room);
    if (!arrival) return 0;
    const auto& [envelope, bytes] = arrival->message;
    if (bytes.size() > room) return -EINVAL;

    // If the message does not fit, the program gets its first MAD and the length that it needs.
    const ib_user_mad_hdr header = header_of(envelope, header_size() + arrival->size);
    std::memcpy(buffer.data(), &header, header_size());
    std::ranges::copy(bytes, &buffer[header_size()]);
    return arrival->size > room ? -ENOSPC : static_cast<ssize_t>(header.length);
}

void File::write(int reader, transport::Bytes record) {
    if (record.size() < header_size())
        throw os::Error(EINVAL, "a write starts with a header of ", header_size(), " bytes");
    ib_user_mad_hdr header{};
    std::memcpy(&header, record.data(), header_size());
    const transport::Bytes mad = record.subspan(header_size());
    session_.send(reader, {envelope_of(header), {mad.begin(), mad.end()}});
}

int File::control(int reader, unsigned long request, void* argument) {
    switch (static_cast<unsigned>(request)) {
    case IB_USER_MAD_ENABLE_PKEY:
        if (has_had_agent_) return -EINVAL;
        has_pkey_index_ = true;
        return 0;
    case IB_USER_MAD_REGISTER_AGENT: register_agent(reader, argument); return 0;
    case IB_USER_MAD_REGISTER_AGENT2: register_agent_with_flags(reader, argument); return 0;
    case IB_USER_MAD_UNREGISTER_AGENT:
        session_.remove_agent(reader, copy_of<std::uint32_t>(argument));
        return 0;
    default: return -ENOTTY;
    }
}

void File::register_agent(int reader, void* argument) {
    auto request = copy_of<ib_user_mad_reg_req>(argument);
    const std::uint32_t oui = request.oui[0] << 16 | request.oui[1] << 8 | request.oui[2];
    request.id = session_.add_agent(reader, registration_of(request, oui));
    std::memcpy(argument, &request, sizeof request);
    has_had_agent_ = true;
}

void File::register_agent_with_flags(int reader, void* argument) {
    auto request = copy_of<ib_user_mad_reg_req2>(argument);
    if ((request.flags & ~IB_USER_MAD_REG_FLAGS_CAP) != 0) {
        request.flags = IB_USER_MAD_REG_FLAGS_CAP;
        std::memcpy(argument, &request, sizeof request);
        throw os::Error(EINVAL, "the only flag is UMAD_USER_RMPP");
    }
    transport::mad::Registration registration = registration_of(request, request.oui);
    if ((request.flags & IB_USER_MAD_USER_RMPP) != 0) registration.rmpp_version = 0;
    request.id = session_.add_agent(reader, registration);
    std::memcpy(argument, &request, sizeof request);
    if (!std::exchange(has_had_agent_, true)) has_pkey_index_ = true;
}

}  // namespace softhca::provider::mad
