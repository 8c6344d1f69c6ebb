#include "tools/study/keys.hpp"

#include <array>
#include <bit>

#include "fabric/config/design.hpp"
#include "tools/study/limits.hpp"
#include "tools/study/study.hpp"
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

/// Returns the code of the shortest ACK time-out that is at least as long as the value.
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

/// Checks a scheme's spec and returns its text. It is parsed again once the line rate is known.
std::string scheme_of(const Node& value, void (*read)(std::string_view, transport::Design&)) {
    std::string spec = values::text(value, "a scheme's name");
    transport::Design unused;
    read(spec, unused);
    return spec;
}

// clang-format off
constexpr auto all_keys = std::to_array<Key>({
    {"", "duration", R"("10ms")", "The length of each run, in virtual time.",
     [](auto& value, auto& run, auto&) { run.duration = values::time(value); }, required},
    {"", "warm-up", R"("2ms")", "The first part of a run, which the figures leave out. Default: 0s.",
     [](auto& value, auto& run, auto&) { run.warm_up = values::time(value); }},
    {"", "seed", "7", "The seed of all random choices. Default: 1.",
     [](auto& value, auto& run, auto&) { run.seed = values::count(value, 0, largest); }},

    {"network", "rate", R"("40Gb/s")", "The rate of every link, up to 400Gb/s.",
     [](auto& value, auto& run, auto&) { run.switch_config.rate = values::rate(value); }, required},
    {"network", "delay", R"("2us")", "The delay of each link. A frame crosses two. Default: 1us.",
     [](auto& value, auto& run, auto&) { run.delay = values::time(value); }},
    {"network", "buffer", R"("1MB")", "The buffer of each switch port. Default: 4MiB, or unlimited with pfc.",
     [](auto& value, auto& run, auto&) { run.switch_config.bytes = values::size(value); }},
    {"network", "ecn", R"("5kB..200kB@1%")", R"(The queue lengths between which the chance of an ECN mark rises from 0 to this value, or "off". Default: on only with congestion control.)",
     [](auto& value, auto& run, auto&) { run.switch_config.marking = is_word(value, "off") ? std::nullopt : std::optional(values::marking(value)); }},
    {"network", "pfc", R"("100kB")", R"(The switch pauses a sender when it holds this much of its frames. Default: "off".)",
     [](auto& value, auto& run, auto&) { run.switch_config.pause_above = is_word(value, "off") ? sim::unlimited : values::size(value); }},
    {"network", "loss", R"("0.1%")", "The chance that a frame is lost. Default: 0.",
     [](auto& value, auto& run, auto&) { run.loss = values::chance(value); }},
    {"network", "drop-every", "1000", "Drop every Nth frame, not counting ACKs and CNPs. Default: 0, for none.",
     [](auto& value, auto& run, auto&) { run.drop_every = values::count(value, 0, largest); }},

    {"transport", "mtu", "1024", "The path MTU. Default: 4096.",
     [](auto& value, auto& run, auto&) { run.mtu = mtu_of(value); }},
    {"transport", "congestion", R"("dcqcn")", R"(A value of --congestion. Default: "none".)",
     [](auto& value, auto& run, auto&) { run.congestion = scheme_of(value, fabric::read_congestion); }},
    {"transport", "recovery", R"("go-back-n")", R"(A value of --recovery. Default: "go-back-n".)",
     [](auto& value, auto& run, auto&) { run.recovery = scheme_of(value, fabric::read_recovery); }},
    {"transport", "timeout", R"("1ms")", "The ACK time-out, rounded up to one that a QP can have. Default: 67ms.",
     [](auto& value, auto& run, auto&) { run.timeout = timeout_of(value); }},
    {"transport", "retries", "3", R"(The retry count, from 0 to 7, or "unlimited". Default: 7.)",
     [](auto& value, auto& run, auto&) { run.retries = retries_of(value); }},

    {"flow", "from", "[1, 2]", "The requesting host, from 0 to 63. With a list, each gets a connection.",
     [](auto& value, auto&, auto& flow) { flow.senders = values::list_of(value, host_of); }, required},
    {"flow", "to", "0", "The responding host.",
     [](auto& value, auto&, auto& flow) { flow.receiver = host_of(value); }, required},
    {"flow", "size", R"("64KiB")", "The size of a message. With a list, each message takes one at random.",
     [](auto& value, auto&, auto& flow) { flow.sizes = values::list_of(value, values::size); }, required},
    {"flow", "operation", R"("send")", R"("write", "send" or "read". Default: "write".)",
     [](auto& value, auto&, auto& flow) { flow.operation = operation_of(value); }},
    {"flow", "messages", "100", "The number of messages on each connection. Default: unlimited.",
     [](auto& value, auto&, auto& flow) { flow.messages = values::count(value, 1, largest); }},
    {"flow", "depth", "4", "The number of messages in flight on each connection. Default: 16.",
     [](auto& value, auto&, auto& flow) { flow.depth = static_cast<std::uint32_t>(values::count(value, 1, limits::depth)); }},
    {"flow", "start", R"("1ms")", "When the flow begins. Default: 0s.",
     [](auto& value, auto&, auto& flow) { flow.start = values::time(value); }},
    {"flow", "gap", R"("10us")", "The mean of a random pause before each message. Default: 0s.",
     [](auto& value, auto&, auto& flow) { flow.gap = values::time(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> study_keys() {
    return all_keys;
}

std::vector<fabric::HelpEntry> key_help(std::string_view table) {
    std::vector<fabric::HelpEntry> entries;
    for (const Key& key : all_keys) {
        if (key.table != table) continue;
        entries.push_back({os::text(key.name, " = ", key.example),
                           os::text(key.help, key.is_required ? " Required." : "")});
    }
    return entries;
}

}  // namespace softhca::study
