#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/config/limits.hpp"
#include "fabric/config/process_name.hpp"
#include "transport/bottleneck.hpp"
#include "transport/time.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::fabric {

enum class Direction : std::uint8_t { out, in };
enum class QpType : std::uint8_t { rc, uc, ud, xrc, cm };

/// One parsed fault spec: KIND[=VALUE][,KEY=VALUE]...
struct Fault {
    enum class Kind : std::uint8_t {
        // Faults on single frames. Up to `reorder`, the VALUE is the chance.
        drop,
        duplicate,
        corrupt,
        rnr,        ///< an incoming message finds no receive
        reorder,    ///< later frames pass it, for by=TIME
        delay,      ///< =TIME, give or take jitter=TIME; later frames wait behind it
        rate,       ///< =RATE: a bottleneck, with queue=SIZE and ecn=SIZE[..SIZE[@CHANCE]]
        partition,  ///< =IP[/LEN], as peer=; drops all frames, both ways
        // One-shot faults. They happen on coming into force, or at a frame or call that triggers
        // them.
        qp_error,
        request_timeout,  ///< the QP's requests are lost until it is reset
        cq_overrun,
        fatal,
        // Lasting faults. They begin in the same way, and change the adapter's Condition.
        port_down,
        port_up,
        remove,
        address_change,  ///< =IP
        // Faults on calls of verbs.
        fail,   ///< =VERB, with errno=NAME
        limit,  ///< spelled as the limit's name, such as max_qp=4
        // No fault: it tells `softhca explore` what there is to hit.
        record,
    };

    struct Network {
        transport::IpAddress address;
        unsigned prefix_length = 128;  ///< of the address as a GID, so an IPv4 /24 is 120

        /// The address with its host bits cleared.
        transport::IpAddress masked(transport::IpAddress other) const {
            for (unsigned bit = prefix_length; bit < 128; ++bit)
                other.bytes[bit / 8] &= static_cast<std::uint8_t>(~(0x80U >> bit % 8));
            return other;
        }
        bool contains(const transport::IpAddress& other) const { return masked(other) == address; }
    };

    /// The processes, adapters, QPs, frames and calls to which the fault applies. An unset field
    /// matches all.
    struct Selector {
        static constexpr std::uint32_t nak = 1U << 31;

        std::optional<ProcessName> process;           ///< process=NAME[:N]
        std::optional<transport::IpAddress> adapter;  ///< adapter=IP
        std::string device;                           ///< adapter=NAME
        std::optional<Network> peer;                  ///< peer=IP[/LEN]
        std::optional<std::uint32_t> qp;              ///< qp=NUMBER
        std::optional<std::uint32_t> qp_index;        ///< qp-index=N: its process's Nth QP
        std::optional<QpType> type;                   ///< type=
        /// opcode=: a bit for each transport::Opcode. That of `acknowledge` leaves NAKs out.
        std::optional<std::uint32_t> opcodes;
        /// message=: the index of a type in transport::cm::Message
        std::optional<std::size_t> message;
        /// dir=out|in|both. The parser sets the kind's default: `in` for rnr, `out` for the other
        /// faults on frames but partition, and else both.
        std::optional<Direction> direction;
        std::string call;                   ///< call=VERB, or the VERB of fail
        std::optional<std::uint32_t> site;  ///< site=: a CallSite::id
    };

    /// Which of the matching frames or calls the fault hits. Without `chance`, `nth` or `every`, it
    /// hits all.
    struct Trigger {
        std::optional<double> chance;               ///< chance=
        std::uint64_t nth = 0;                      ///< nth=, from 1
        std::uint64_t every = 0;                    ///< every=
        std::optional<std::uint64_t> count;         ///< count=: the most hits in a process
        transport::Duration after{};                ///< after=
        std::optional<transport::Duration> length;  ///< for=

        bool counts_matches() const { return nth != 0 || every != 0; }
        /// Whether it hits only some of the matches.
        bool is_selective() const { return chance || counts_matches(); }
    };

    std::string text;  ///< the spec in its canonical spelling
    Kind kind = Kind::drop;
    Selector selector;
    Trigger trigger;

    transport::Duration time{};                 ///< of delay and reorder
    transport::Duration jitter{};               ///< of delay
    double rate = 0;                            ///< in bits a second
    std::optional<std::uint64_t> queue;         ///< of rate; without one, senders wait
    std::optional<transport::Marking> marking;  ///< of rate: when it marks ECN
    transport::IpAddress address;               ///< of address_change
    int error = 0;                              ///< of fail
    Limit limit{};
    std::uint64_t value = 0;  ///< of the limit

    bool affects_frames() const { return kind <= Kind::partition; }
    bool is_one_shot() const { return kind >= Kind::qp_error && kind <= Kind::fatal; }
    bool is_lasting() const { return kind >= Kind::port_down && kind <= Kind::address_change; }
    /// Whether it is a one-shot fault that hits QPs, and not the whole device.
    bool affects_qps() const { return is_one_shot() && kind != Kind::fatal; }
    /// Whether it is a one-shot or lasting fault that waits for a frame or a call.
    bool is_triggered() const {
        return (is_one_shot() || is_lasting()) &&
               (trigger.is_selective() || !selector.call.empty());
    }
    /// Whether it is a one-shot fault that happens at a time.
    bool is_timed_one_shot() const { return is_one_shot() && !is_triggered(); }
    /// Whether it happens as soon as it is set, and so cannot hit a program that starts later.
    bool is_immediate() const { return is_timed_one_shot() && trigger.after.count() == 0; }
    bool uses_seed() const {
        return trigger.chance || jitter.count() != 0 ||
               (marking && marking->least != marking->most);
    }
    /// Whether it affects frames, or waits for a frame to trigger it.
    bool watches_frames() const {
        return affects_frames() || (is_triggered() && selector.call.empty());
    }
    bool watches_calls() const { return !selector.call.empty() || kind == Kind::record; }
    bool applies_to(const ProcessName& process) const {
        return !selector.process || selector.process->selects(process);
    }
};

/// The end of each message that reports a seed. FaultInjector explains why.
inline constexpr std::string_view what_a_seed_repeats =
    "repeats their random choices for each call and first transmission, but not the run's timing";

/// Reads specs separated by semicolons. Throws an os::Error that underlines the wrong word, and
/// lists the valid choices.
std::vector<Fault> parse_faults(std::string_view specs);

}  // namespace softhca::fabric
