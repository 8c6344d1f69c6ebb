#include "transport/cm/message.hpp"

#include <cstring>
#include <utility>

#include "transport/mad/field.hpp"
#include "transport/mad/header.hpp"

namespace softhca::transport::cm {
namespace {

constexpr std::uint8_t class_version = 2;
constexpr std::uint16_t first_attribute = 0x10;

/// A field that starts at a bit of a byte, where bit 0 is the highest.
struct Place : mad::Field {
    Place(unsigned byte, unsigned bits, unsigned bit = 0) : Field{8 * byte + bit, bits} {}
};

struct FieldReader {
    Bytes data;

    template <typename Number>
    void operator()(Number& number, Place place) const {
        number = place.of<Number>(data);
    }
    void bytes(MutableBytes field, unsigned byte) const {
        std::memcpy(field.data(), &data[byte], field.size());
    }
};

struct FieldWriter {
    MutableBytes data;

    void operator()(auto number, Place place) const { place.set(data, number); }
    void bytes(Bytes field, unsigned byte) const { std::ranges::copy(field, &data[byte]); }
};

// Each layout serves both directions: `field` is a FieldReader or a FieldWriter.

void lay_out(auto field, Req& req) {
    field(req.local_id, {0, 32});
    field(req.service_id, {8, 64});
    field(req.ca_guid, {16, 64});
    field(req.qkey, {28, 32});
    field(req.qp, {32, 24});
    field(req.responder_resources, {35, 8});
    field(req.initiator_depth, {39, 8});
    field(req.remote_response_timeout, {43, 5});
    field(req.transport, {43, 2, 5});
    field(req.flow_control, {43, 1, 7});
    field(req.starting_psn, {44, 24});
    field(req.local_response_timeout, {47, 5});
    field(req.retry_count, {47, 3, 5});
    field(req.pkey, {48, 16});
    field(req.mtu, {50, 4});
    field(req.rnr_retry_count, {50, 3, 5});
    field(req.max_retries, {51, 4});
    field(req.has_srq, {51, 1, 4});
    field(req.extended_transport, {51, 3, 5});
    field(req.path.local_lid, {52, 16});
    field(req.path.remote_lid, {54, 16});
    field.bytes(req.path.local_gid.bytes, 56);
    field.bytes(req.path.remote_gid.bytes, 72);
    field(req.path.flow_label, {88, 20});
    field(req.path.packet_rate, {91, 6, 2});
    field(req.path.traffic_class, {92, 8});
    field(req.path.hop_limit, {93, 8});
    field(req.path.service_level, {94, 4});
    field(req.path.is_subnet_local, {94, 1, 4});
    field(req.path.ack_timeout, {95, 5});
    field.bytes(req.private_data, 140);
}

void lay_out_ids(auto field, auto& message) {
    field(message.local_id, {0, 32});
    field(message.remote_id, {4, 32});
}

void lay_out(auto field, Mra& mra) {
    lay_out_ids(field, mra);
    field(mra.subject, {8, 2});
    field(mra.service_timeout, {9, 5});
    field.bytes(mra.private_data, 10);
}

void lay_out(auto field, Rej& rej) {
    lay_out_ids(field, rej);
    field(rej.subject, {8, 2});
    field(rej.info_length, {9, 7});
    field(rej.reason, {10, 16});
    field.bytes(rej.info, 12);
    field.bytes(rej.private_data, 84);
}

void lay_out(auto field, Rep& rep) {
    lay_out_ids(field, rep);
    field(rep.qkey, {8, 32});
    field(rep.qp, {12, 24});
    field(rep.starting_psn, {20, 24});
    field(rep.responder_resources, {24, 8});
    field(rep.initiator_depth, {25, 8});
    field(rep.target_ack_delay, {26, 5});
    field(rep.failover, {26, 2, 5});
    field(rep.flow_control, {26, 1, 7});
    field(rep.rnr_retry_count, {27, 3});
    field(rep.has_srq, {27, 1, 3});
    field(rep.ca_guid, {28, 64});
    field.bytes(rep.private_data, 36);
}

void lay_out(auto field, Rtu& rtu) {
    lay_out_ids(field, rtu);
    field.bytes(rtu.private_data, 8);
}

void lay_out(auto field, Dreq& dreq) {
    lay_out_ids(field, dreq);
    field(dreq.remote_qp, {8, 24});
    field.bytes(dreq.private_data, 12);
}

void lay_out(auto field, Drep& drep) {
    lay_out_ids(field, drep);
    field.bytes(drep.private_data, 8);
}

void lay_out(auto field, SidrReq& req) {
    field(req.request_id, {0, 32});
    field(req.pkey, {4, 16});
    field(req.service_id, {8, 64});
    field.bytes(req.private_data, 16);
}

void lay_out(auto field, SidrRep& rep) {
    field(rep.request_id, {0, 32});
    field(rep.status, {4, 8});
    field(rep.qp, {8, 24});
    field(rep.service_id, {12, 64});
    field(rep.qkey, {20, 32});
    field.bytes(rep.private_data, 96);
}

/// An empty message of each type, indexed by its attribute ID less that of the first.
constexpr auto blank_messages = []<std::size_t... index>(std::index_sequence<index...>) {
    return std::array{Message(std::in_place_index<index>)...};
}
(std::make_index_sequence<std::variant_size_v<Message>>());

}  // namespace

std::optional<Mad> Mad::parse(Bytes bytes) {
    if (bytes.size() != mad_size) return std::nullopt;
    const auto header = mad::Header::of(bytes);
    const auto index = static_cast<std::uint16_t>(header.attribute - first_attribute);
    // Linux's validate_mad also drops a CM message whose method is not Send.
    if (header.base_version != 1 || header.management_class != mad::Class::communication ||
        header.class_version != class_version || header.method != mad::Method::send ||
        index >= blank_messages.size()) {
        return std::nullopt;
    }
    Mad parsed{header.transaction, blank_messages[index]};
    const FieldReader reader{bytes.subspan(mad::Header::size)};
    std::visit([&](auto& body) { lay_out(reader, body); }, parsed.message);
    return parsed;
}

MadBytes Mad::bytes() const {
    MadBytes out{};
    const mad::Header header{
        .management_class = mad::Class::communication,
        .class_version = class_version,
        .method = mad::Method::send,
        .transaction = transaction_id,
        .attribute = static_cast<std::uint16_t>(first_attribute + message.index())};
    header.write_to(out);
    const FieldWriter writer{std::span(out).subspan(mad::Header::size)};
    std::visit([&](auto body) { lay_out(writer, body); }, message);
    return out;
}

}  // namespace softhca::transport::cm
