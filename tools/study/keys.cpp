#include "tools/study/keys.hpp"

#include <array>
#include <bit>

#include "fabric/config/design.hpp"
#include "tools/study/limits.hpp"
#include "transport/attributes.hpp"
#include "transport/rc/syndrome.hpp"

namespace softhca::study {
namespace {

using values::is_word;
using values::Node;

constexpr bool required = true;
constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();

std::uint32_t host_of(const Node& value) {
    return static_cast<std::uint32_t>(values::count(value, 0, limits::hosts - 1));
}

std::uint32_t mtu_of(const Node& value) {
    const std::int64_t mtu =
        value.is_string() ? values::size(value) : value.value_exact<std::int64_t>().value_or(0);
    if (mtu < 256 || mtu > 4096 || !std::has_single_bit(static_cast<std::uint32_t>(mtu))) {
        throw os::Error(EINVAL, "give 256, 512, 1024, 2048 or 4096");
    }
    return static_cast<std::uint32_t>(mtu);
}

/// The shortest of a QP's time-outs that is at least as long.
std::uint8_t timeout_of(const Node& value) {
    const Duration wanted = values::time(value);
    std::uint8_t code = 1;
    while (transport::ack_timeout(code) < wanted) ++code;
    return code;
}

std::uint8_t retries_of(const Node& value) {
    if (is_word(value, "unlimited")) return transport::unlimited_retries;
    if (!value.is_integer()) throw os::Error(EINVAL, "give a number from 0 to 7, or \"unlimited\"");
    return static_cast<std::uint8_t>(values::count(value, 0, 7));
}

transport::Operation operation_of(const Node& value) {
    if (is_word(value, "write")) return transport::Operation::write;
    if (is_word(value, "send")) return transport::Operation::send;
    if (is_word(value, "read")) return transport::Operation::read;
    throw os::Error(EINVAL, R"(choose "write", "send" or "read")");
}

/// Checked now, and read again once the line rate is known.
std::string scheme_of(const Node& value, void (*read)(std::string_view, transport::Design&)) {
    std::string spec = values::text(value, "a scheme's name");
    transport::Design unused;
    read(spec, unused);
    return spec;
}

// clang-format off
constexpr auto all_keys = std::to_array<Key>({
    {"", "duration", [](auto& value, auto& run, auto&) { run.duration = values::time(value); }, required},
    {"", "warm-up", [](auto& value, auto& run, auto&) { run.warm_up = values::time(value); }},
    {"", "seed", [](auto& value, auto& run, auto&) { run.seed = values::count(value, 0, largest); }},

    {"network", "rate", [](auto& value, auto& run, auto&) { run.fabric.rate = values::rate(value); }, required},
    {"network", "delay", [](auto& value, auto& run, auto&) { run.delay = values::time(value); }},
    {"network", "buffer", [](auto& value, auto& run, auto&) { run.fabric.bytes = values::size(value); }},
    {"network", "ecn", [](auto& value, auto& run, auto&) {
        run.fabric.marking = is_word(value, "off") ? std::nullopt : std::optional(values::marking(value)); }},
    {"network", "pfc", [](auto& value, auto& run, auto&) {
        run.fabric.pause_above = is_word(value, "off") ? unlimited : values::size(value); }},
    {"network", "loss", [](auto& value, auto& run, auto&) { run.loss = values::chance(value); }},
    {"network", "drop-every", [](auto& value, auto& run, auto&) {
        run.drop_every = values::count(value, 0, largest); }},

    {"transport", "mtu", [](auto& value, auto& run, auto&) { run.mtu = mtu_of(value); }},
    {"transport", "congestion", [](auto& value, auto& run, auto&) {
        run.congestion = scheme_of(value, device::read_congestion); }},
    {"transport", "recovery", [](auto& value, auto& run, auto&) {
        run.recovery = scheme_of(value, device::read_recovery); }},
    {"transport", "timeout", [](auto& value, auto& run, auto&) { run.timeout = timeout_of(value); }},
    {"transport", "retries", [](auto& value, auto& run, auto&) { run.retries = retries_of(value); }},

    {"flow", "from", [](auto& value, auto&, auto& flow) { flow.senders = values::several(value, host_of); }, required},
    {"flow", "to", [](auto& value, auto&, auto& flow) { flow.receiver = host_of(value); }, required},
    {"flow", "size", [](auto& value, auto&, auto& flow) { flow.sizes = values::several(value, values::size); }, required},
    {"flow", "operation", [](auto& value, auto&, auto& flow) { flow.operation = operation_of(value); }},
    {"flow", "messages", [](auto& value, auto&, auto& flow) { flow.messages = values::count(value, 1, largest); }},
    {"flow", "depth", [](auto& value, auto&, auto& flow) {
        flow.depth = static_cast<std::uint32_t>(values::count(value, 1, limits::depth)); }},
    {"flow", "start", [](auto& value, auto&, auto& flow) { flow.start = values::time(value); }},
    {"flow", "gap", [](auto& value, auto&, auto& flow) { flow.gap = values::time(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> study_keys() {
    return all_keys;
}

}  // namespace softhca::study
