#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/config/limits.hpp"
#include "transport/bottleneck.hpp"
#include "transport/time.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::device {

enum class Direction : std::uint8_t { out, in };
enum class QpType : std::uint8_t { rc, uc, ud, xrc, cm };

/// What one spec asks for: KIND[=VALUE][,KEY=VALUE]...
struct Fault {
    enum class Kind : std::uint8_t {
        // These befall single frames. Their value is the chance, but for the last three.
        drop,
        duplicate,
        corrupt,
        rnr,        ///< an incoming message finds no receive
        reorder,    ///< later frames pass it, for by=TIME
        delay,      ///< =TIME, give or take jitter=TIME; later frames wait behind it
        rate,       ///< =RATE: a bottleneck, with queue=SIZE and ecn=SIZE[..SIZE[@CHANCE]]
        partition,  ///< =IP[/LEN], as peer=; drops all frames, both ways
        // These happen at a moment: when the fault comes into force, or at a frame that it picks.
        qp_error,
        cq_overrun,
        fatal,
        // These begin at such a moment, and last.
        port_down,
        port_up,
        remove,
        address_change,  ///< =IP
        // These concern calls.
        fail,   ///< =VERB, with errno=NAME
        limit,  ///< spelled as the limit's name, such as max_qp=4
    };

    struct Network {
        transport::IpAddress address;
        unsigned prefix_length = 128;  ///< of the address as a GID, so an IPv4 /24 is 120

        bool contains(const transport::IpAddress& other) const {
            for (unsigned bit = 0; bit < prefix_length; ++bit) {
                const int difference = other.bytes[bit / 8] ^ address.bytes[bit / 8];
                if ((difference & 0x80 >> bit % 8) != 0) return false;
            }
            return true;
        }
    };

    /// What it is for. Whatever is unset matches all.
    struct Selector {
        static constexpr std::uint32_t nak = 1U << 31;

        std::optional<transport::IpAddress> adapter;  ///< adapter=IP
        std::string device;                           ///< adapter=NAME
        std::optional<Network> peer;                  ///< peer=IP[/LEN]
        std::optional<std::uint32_t> qp;              ///< qp=NUMBER
        std::optional<std::uint32_t> qp_index;        ///< qp-index=N: its process's Nth QP
        std::optional<QpType> type;                   ///< type=
        /// opcode=: a bit for each transport::Opcode. That of `acknowledge` leaves NAKs out.
        std::optional<std::uint32_t> opcodes;
        /// dir=out|in|both. The parser sets the kind's default: `in` for rnr, `out` for the other
        /// faults on frames but partition, and else both.
        std::optional<Direction> direction;
    };

    /// Which of the matching frames or calls it hits. With none of the first three, it hits all.
    struct Trigger {
        std::optional<double> chance;               ///< chance=
        std::uint64_t nth = 0;                      ///< nth=, from 1
        std::uint64_t every = 0;                    ///< every=
        std::optional<std::uint64_t> count;         ///< count=: the most hits in a process
        transport::Duration after{};                ///< after=
        std::optional<transport::Duration> length;  ///< for=

        bool counts_matches() const { return nth != 0 || every != 0; }
        bool picks() const { return chance || counts_matches(); }
    };

    std::string text;  ///< in one spelling for all that mean the same, which parses to this
    Kind kind = Kind::drop;
    Selector selector;
    Trigger trigger;

    transport::Duration time{};                 ///< of delay and reorder
    transport::Duration jitter{};               ///< of delay
    double rate = 0;                            ///< in bits a second
    std::optional<std::uint64_t> queue;         ///< of rate; without one, senders wait
    std::optional<transport::Marking> marking;  ///< likewise
    transport::IpAddress address;               ///< of address_change
    std::string verb;                           ///< of fail: one of `failable_verbs`
    int error = 0;                              ///< of fail
    Limit limit{};
    std::uint64_t value = 0;  ///< of the limit

    bool befalls_frames() const { return kind <= Kind::partition; }
    bool is_momentary() const { return kind >= Kind::qp_error && kind <= Kind::fatal; }
    bool is_lasting() const { return kind >= Kind::port_down && kind <= Kind::address_change; }
    /// It strikes by the clock, and is then over.
    bool is_instant() const { return is_momentary() && !trigger.picks(); }
    bool uses_seed() const {
        return trigger.chance || jitter.count() != 0 ||
               (marking && marking->least != marking->most);
    }
    /// It befalls frames, or waits for one to set it off.
    bool watches_frames() const {
        return befalls_frames() || ((is_momentary() || is_lasting()) && trigger.picks());
    }
};

/// Ends the line that tells of a seed. See FrameJudge.
inline constexpr std::string_view what_a_seed_repeats =
    "repeats their chances for each call and first transmission, but not the run's timing";

/// The extended forms, such as ibv_create_qp_ex and ibv_wr_complete, count as the plain ones.
inline constexpr std::array<std::string_view, 36> failable_verbs{
    "ibv_open_device", "ibv_query_device",  "ibv_query_port",   "ibv_alloc_pd",
    "ibv_dealloc_pd",  "ibv_reg_mr",        "ibv_rereg_mr",     "ibv_dereg_mr",
    "ibv_advise_mr",   "ibv_alloc_mw",      "ibv_bind_mw",      "ibv_dealloc_mw",
    "ibv_alloc_dm",    "ibv_reg_dm_mr",     "ibv_open_xrcd",    "ibv_create_cq",
    "ibv_resize_cq",   "ibv_req_notify_cq", "ibv_poll_cq",      "ibv_destroy_cq",
    "ibv_create_srq",  "ibv_modify_srq",    "ibv_query_srq",    "ibv_post_srq_recv",
    "ibv_destroy_srq", "ibv_create_qp",     "ibv_modify_qp",    "ibv_query_qp",
    "ibv_post_send",   "ibv_post_recv",     "ibv_destroy_qp",   "ibv_create_ah",
    "ibv_destroy_ah",  "ibv_attach_mcast",  "ibv_detach_mcast", "ibv_free_dm"};

/// Reads specs separated by semicolons. Throws an os::Error that points at the wrong word, and
/// lists what could stand there.
std::vector<Fault> parse_faults(std::string_view specs);

}  // namespace softhca::device
