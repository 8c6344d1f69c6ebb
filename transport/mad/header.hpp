#pragma once

#include <algorithm>
#include <cstdint>

#include "transport/mad/datagram.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport::mad {

enum class Class : std::uint8_t {
    none = 0,
    subnet = 0x01,  ///< LID-routed
    administration = 0x03,
    performance = 0x04,
    device = 0x06,
    communication = 0x07,
    device_administration = 0x10,
    boot_information = 0x12,
    first_with_oui = 0x30,
    last_with_oui = 0x4f,
    directed_route = 0x81,
};

constexpr bool is_subnet_management(Class which) {
    return which == Class::subnet || which == Class::directed_route;
}
constexpr bool has_oui(Class which) {
    return which >= Class::first_with_oui && which <= Class::last_with_oui;
}

inline constexpr std::uint8_t response_bit = 0x80;

enum class Method : std::uint8_t {
    get = 0x01,
    set = 0x02,
    send = 0x03,
    trap = 0x05,
    report = 0x06,
    trap_repress = 0x07,
    get_table = 0x12,
    get_multi = 0x14,
    remove = 0x15,  ///< the administrator's Delete
    get_response = get | response_bit,
    report_response = report | response_bit,
    get_table_response = get_table | response_bit,
};

/// Values of the Status field. Each class defines its own in the high byte.
namespace status {
inline constexpr std::uint16_t success = 0;
inline constexpr std::uint16_t busy = 1;
inline constexpr std::uint16_t bad_version = 1 << 2;
inline constexpr std::uint16_t bad_method = 2 << 2;
inline constexpr std::uint16_t bad_attribute = 3 << 2;  ///< or an unsupported method for it
inline constexpr std::uint16_t bad_value = 7 << 2;      ///< in the attribute or its modifier
/// The direction bit of a directed-route SMP, which shares the field.
inline constexpr std::uint16_t returning = 0x8000;
}  // namespace status

/// The attribute that every general service has.
inline constexpr std::uint16_t class_port_info = 0x0001;

/// The common MAD header. Its functions take at least `size` bytes.
struct Header {
    static constexpr std::size_t size = 24;

    std::uint8_t base_version = 1;
    Class management_class = Class::none;
    std::uint8_t class_version = 1;
    Method method = Method::get;
    std::uint16_t status = 0;
    std::uint16_t class_specific = 0;  ///< of a directed route: hop pointer and hop count
    std::uint64_t transaction = 0;
    std::uint16_t attribute = 0;
    std::uint32_t modifier = 0;

    static Header of(Bytes mad) {
        using layout::load;
        return {mad[0],
                static_cast<Class>(mad[1]),
                mad[2],
                static_cast<Method>(mad[3]),
                load<std::uint16_t>(&mad[4]),
                load<std::uint16_t>(&mad[6]),
                load<std::uint64_t>(&mad[8]),
                load<std::uint16_t>(&mad[16]),
                load<std::uint32_t>(&mad[20])};
    }

    void write_to(MutableBytes mad) const {
        mad[0] = base_version;
        mad[1] = static_cast<std::uint8_t>(management_class);
        mad[2] = class_version;
        mad[3] = static_cast<std::uint8_t>(method);
        layout::store(&mad[4], status);
        layout::store(&mad[6], class_specific);
        layout::store(&mad[8], transaction);
        layout::store(&mad[16], attribute);
        layout::store(&mad[20], modifier);
    }

    /// As in Linux's ib_response_mad, TrapRepress is a response although it lacks the response bit.
    bool is_response() const {
        return (static_cast<std::uint8_t>(method) & response_bit) != 0 ||
               method == Method::trap_repress;
    }

    /// The header of the answer to this request.
    Header response(std::uint16_t outcome = status::success) const {
        Header answer = *this;
        answer.method = static_cast<Method>(static_cast<std::uint8_t>(method) | response_bit);
        if (method == Method::set) answer.method = Method::get_response;
        if (method == Method::trap) answer.method = Method::trap_repress;
        answer.status = outcome;
        if (management_class == Class::directed_route) answer.status |= status::returning;
        return answer;
    }
};

/// A copy of the request's first `mad_size` bytes, with the header of its response.
inline MadBytes response_to(Bytes request, std::uint16_t outcome = status::success) {
    MadBytes response{};
    std::copy_n(request.begin(), std::min(request.size(), mad_size), response.begin());
    Header::of(response).response(outcome).write_to(response);
    return response;
}

/// The vendor classes with an OUI have it in the low 24 bits of the word at this offset.
inline constexpr std::size_t oui_word_offset = 36;

inline std::uint32_t oui_of(const MadBytes& mad) {
    return layout::load<std::uint32_t>(&mad[oui_word_offset]) & 0xffffff;
}

}  // namespace softhca::transport::mad
