// libibumad for tests. A helper whose own call fails throws, which fails the test.
#pragma once

#include <infiniband/umad.h>

#include <cstring>

#include "os/error.hpp"
#include "tests/verbs-provider/verbs/support.hpp"
#include "transport/mad/rmpp.hpp"

namespace softhca::tests {

using transport::mad::Class;
using transport::mad::Header;
using transport::mad::Method;

/// libibumad gives it an OUI. It has RMPP.
inline constexpr auto test_class = static_cast<Class>(0x33);
inline constexpr std::size_t test_data_offset = 40;

/// A MAD with libibumad's header.
struct Umad {
    /// For the port itself, unless it is given an address.
    static Umad request(Header header = {.management_class = test_class}, std::size_t size = 256) {
        Umad umad{.bytes = Data(size)};
        header.write_to(umad.bytes);
        transport::layout::store<std::uint32_t>(&umad.bytes[36], 0x001405);
        umad.address.qpn = htobe32(1);
        return umad;
    }

    Umad to(const char* ip) && {
        address.grh_present = 1;
        std::ranges::copy(transport::IpAddress::parse(ip).value().bytes, address.gid);
        return *this;
    }

    /// With RMPP, of `size` bytes that depend on their places.
    Umad long_response(std::size_t size) const {
        Umad umad = response();
        umad.bytes.resize(size);
        transport::mad::rmpp::Fields{}.write_to(umad.bytes);
        for (std::size_t i = test_data_offset; i < size; ++i) umad.bytes[i] = i % 251 & 0xff;
        return umad;
    }
    Umad response() const {
        Umad umad = *this;
        header().response().write_to(umad.bytes);
        return umad;
    }

    Header header() const { return Header::of(bytes); }
    Data data() const { return {bytes.begin() + test_data_offset, bytes.end()}; }

    int status = 0;
    ib_mad_addr_t address{};
    Data bytes;
};

/// An open port with one agent.
struct UmadAgent {
    struct Options {
        long methods = 0;
        std::uint8_t rmpp_version = 0;
        const char* device = "softhca0";
        Class management_class = test_class;
    };
    static constexpr long serves_get = 1 << 1;

    UmadAgent() : UmadAgent(Options{}) {}
    explicit UmadAgent(Options options)
        : port(umad_open_port(options.device, 1)), id(try_register(options)) {
        must(-std::min(id, 0), "umad_register");
    }
    UmadAgent(const UmadAgent&) = delete;
    ~UmadAgent() { umad_close_port(port); }

    int try_register(Options options) const {
        std::array<long, 2> methods{options.methods};
        return umad_register(port, static_cast<int>(options.management_class), 1,
                             options.rmpp_version, methods.data());
    }

    int try_send(const Umad& umad, int timeout_ms = 0, int retries = 0) const {
        Data record(umad_size() + umad.bytes.size());
        *umad_get_mad_addr(record.data()) = umad.address;
        std::ranges::copy(umad.bytes, &record[umad_size()]);
        const auto length = static_cast<int>(umad.bytes.size());
        return umad_send(port, id, record.data(), length, timeout_ms, retries) == 0 ? 0 : errno;
    }
    void send(const Umad& umad, int timeout_ms = 0, int retries = 0) const {
        must(try_send(umad, timeout_ms, retries), "umad_send");
    }

    /// As programs do it: with room for one MAD, and then for what is asked.
    Umad receive() const {
        int length = 256;
        Data record;
        int result = 0;
        do {
            record.resize(umad_size() + length);
            result = umad_recv(port, record.data(), &length, 30'000);
        } while (result == -ENOSPC || result == -EAGAIN);
        must(-std::min(result, 0), "umad_recv");
        const std::uint8_t* mad = &record[umad_size()];
        return {umad_status(record.data()), *umad_get_mad_addr(record.data()), {mad, mad + length}};
    }

    Umad ask(const Umad& request) const {
        send(request, 30'000);
        return receive();
    }

    int port;
    int id;
};

}  // namespace softhca::tests
