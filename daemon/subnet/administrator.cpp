#include "daemon/subnet/administrator.hpp"

#include <algorithm>

#include "daemon/subnet/attributes.hpp"
#include "daemon/subnet/records.hpp"
#include "transport/mad/rmpp.hpp"

namespace softhca::daemon::subnet {
namespace {

namespace mad = transport::mad;

namespace sa {
constexpr std::size_t header_size = 56;
constexpr Field record_words{352, 16};  ///< AttributeOffset
constexpr Field components{384, 64};

constexpr std::uint16_t invalid_request = 2 << 8;
constexpr std::uint16_t no_records = 3 << 8;
constexpr std::uint16_t too_many_records = 4 << 8;

using Search = Records(const Model&, const Query&);

Search* search_for(std::uint16_t attribute) {
    switch (attribute) {
    case 0x11: return node_records;
    case 0x12: return port_records;
    case 0x18: return manager_records;
    case 0x35: return path_records;
    default: return nullptr;
    }
}

Record class_port_info() {
    constexpr Field base_version{0, 8};
    constexpr Field class_version{8, 8};
    constexpr Field capabilities{16, 16};
    constexpr Field response_time{59, 5};
    constexpr unsigned matches_port_capabilities = 1 << 13;
    Record info(72);
    base_version.set(info, 1);
    class_version.set(info, administration_version);
    capabilities.set(info, matches_port_capabilities);
    response_time.set(info, response_time_value);
    return info;
}

std::vector<std::uint8_t> response(Bytes request, std::uint16_t status,
                                   std::span<const Record> records = {}) {
    const auto header = mad::Header::of(request);
    std::vector<std::uint8_t> bytes(header_size);
    header.response(status).write_to(bytes);
    components.copy(request, bytes);
    if (!records.empty()) record_words.set(bytes, records.front().size() / 8);
    for (const Record& record : records) bytes.insert(bytes.end(), record.begin(), record.end());

    if (header.method == mad::Method::get_table && status == mad::status::success) {
        mad::rmpp::Fields{}.write_to(bytes);
    } else {
        bytes.resize(mad::mad_size);
    }
    return bytes;
}

}  // namespace sa
}  // namespace

std::vector<std::uint8_t> administer(const Model& model, Bytes request) {
    using namespace sa;
    const auto header = mad::Header::of(request);
    if (header.base_version != 1 || header.class_version != administration_version) {
        return response(request, mad::status::bad_version);
    }
    const bool is_get = header.method == mad::Method::get;
    if (!is_get && header.method != mad::Method::get_table) {
        return response(request, mad::status::bad_method);
    }
    if (is_get && header.attribute == mad::class_port_info) {
        return response(request, mad::status::success, std::array{class_port_info()});
    }
    Search* const search = search_for(header.attribute);
    if (search == nullptr) return response(request, mad::status::bad_attribute);

    const Records records = search(model, {request.subspan(header_size), components.of(request)});
    if (!records) return response(request, invalid_request);
    if (is_get && records->size() != 1) {
        return response(request, records->empty() ? no_records : too_many_records);
    }
    return response(request, mad::status::success, *records);
}

}  // namespace softhca::daemon::subnet
