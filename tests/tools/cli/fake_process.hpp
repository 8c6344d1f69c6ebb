#pragma once

#include "fabric/membership.hpp"
#include "fabric/telemetry/stats_segment.hpp"
#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {

/// A process name that has a special character of every output format.
inline constexpr std::string_view odd_name = "a\"\\\n\x1b[2J\xc2\x9b\xff<{|&lt; é";
/// The same name, as printable() escapes it.
inline constexpr std::string_view odd_name_escaped = R"(a"\\\n\x1b[2J\u009b\xff<{|&lt; é)";

/// Joins a fabric on one adapter, and publishes whatever QPs and counters the test sets.
class FakeProcess {
public:
    FakeProcess(const ScratchFabric& fabric, const std::string& address, std::string_view name,
                const std::string& link_layer = "ethernet")
        : settings_(
              fabric.settings({{"SOFTHCA_ADDRESS", address}, {"SOFTHCA_LINK_LAYER", link_layer}})),
          view_(fabric::describe(settings_)),
          membership_(settings_, view_),
          stats_(membership_.folder().state(), membership_.id()),
          first_qpn_(membership_.lease_block()) {
        stats_.process().name = decltype(fabric::ProcessRecord::name)::of(name);
        stats_.add_port(view_.devices[0].adapter, "softhca0");
        stats_.add_block(first_qpn_);
    }

    fabric::QpRecord& add_qp() {
        const std::uint32_t qpn = first_qpn_ + qps_++;
        const fabric::Adapter& adapter = view_.devices[0].adapter;
        return stats_.record_of(qpn) = {.qpn = qpn,
                                        .type = IBV_QPT_RC,
                                        .state = IBV_QPS_RTS,
                                        .index = qps_,
                                        .guid = adapter.guid,
                                        .address = adapter.gids[1]};
    }

    const os::Descriptor& state_folder() const { return membership_.folder().state(); }

private:
    fabric::Settings settings_;
    fabric::DeviceView view_;
    fabric::Membership membership_;
    fabric::StatsSegment stats_;
    std::uint32_t first_qpn_;
    std::uint32_t qps_ = 0;
};

inline void connect_qps(fabric::QpRecord& one, fabric::QpRecord& other) {
    one.peer_qpn = other.qpn;
    one.peer_address = other.address;
    other.peer_qpn = one.qpn;
    other.peer_address = one.address;
}

inline void expect_parts(const std::string& text, std::initializer_list<std::string_view> parts) {
    for (const std::string_view part : parts) EXPECT_THAT(text, HasSubstr(std::string(part)));
}

}  // namespace softhca::tests
