#include <utility>

#include "fabric/config/fault.hpp"
#include "fabric/config/fault_vocabulary.hpp"
#include "fabric/config/quantity.hpp"
#include "fabric/config/settings.hpp"
#include "fabric/config/tokens.hpp"

namespace softhca::device {
namespace {

using FaultKind = Fault::Kind;

struct KindName {
    std::string_view name;
    FaultKind kind;
    std::string_view value_key = {};  ///< KIND=VALUE is short for KIND,KEY=VALUE
};

constexpr auto kind_names = std::to_array<KindName>({
    {"drop", FaultKind::drop, "chance"},
    {"duplicate", FaultKind::duplicate, "chance"},
    {"corrupt", FaultKind::corrupt, "chance"},
    {"rnr", FaultKind::rnr, "chance"},
    {"reorder", FaultKind::reorder, "chance"},
    {"delay", FaultKind::delay},
    {"rate", FaultKind::rate},
    {"partition", FaultKind::partition, "peer"},
    {"qp-error", FaultKind::qp_error},
    {"cq-overrun", FaultKind::cq_overrun},
    {"fatal", FaultKind::fatal},
    {"port-down", FaultKind::port_down},
    {"port-up", FaultKind::port_up},
    {"remove", FaultKind::remove},
    {"address-change", FaultKind::address_change},
    {"fail", FaultKind::fail},
});

constexpr transport::Duration usual_reordering = std::chrono::milliseconds(1);

std::optional<Direction> usual_direction(const Fault& fault) {
    if (!fault.befalls_frames() || fault.kind == FaultKind::partition) return std::nullopt;
    return fault.kind == FaultKind::rnr ? Direction::in : Direction::out;
}

/// Where a key makes sense.
namespace sense {

bool always(const Fault& /*fault*/) {
    return true;
}
bool unless_limit(const Fault& fault) {
    return fault.kind != FaultKind::limit;
}
bool for_reorder(const Fault& fault) {
    return fault.kind == FaultKind::reorder;
}
bool for_delay(const Fault& fault) {
    return fault.kind == FaultKind::delay;
}
bool for_rate(const Fault& fault) {
    return fault.kind == FaultKind::rate;
}
bool for_calls(const Fault& fault) {
    return fault.kind == FaultKind::fail;
}
bool for_frames(const Fault& fault) {
    return fault.watches_frames();
}
bool for_qps(const Fault& fault) {
    return for_frames(fault) || fault.kind == FaultKind::qp_error ||
           fault.kind == FaultKind::cq_overrun || fault.verb == "ibv_post_send" ||
           fault.verb == "ibv_post_recv";
}
bool for_many_hits(const Fault& fault) {
    return for_frames(fault) || for_calls(fault);
}
bool for_a_while(const Fault& fault) {
    return !fault.is_instant();
}

}  // namespace sense

struct SpecKey {
    std::string_view name;
    bool (*suits)(const Fault&);
    /// Returns the value's canonical spelling, or nothing if it is what the fault has anyway.
    std::string (*read)(Fault&, std::string_view value);
};

std::string read_adapter(Fault& fault, std::string_view value) {
    const bool looks_like_address = value.find_first_not_of("0123456789.") == std::string::npos;
    if (is_plain_name(value) && !looks_like_address) return fault.selector.device = value;
    fault.selector.adapter = transport::IpAddress::parse(value);
    if (fault.selector.adapter) return os::text(*fault.selector.adapter);
    throw os::Error(EINVAL, "give a device's name or address, such as softhca0 or 127.0.0.2");
}

std::string read_length(Fault& fault, std::string_view value) {
    fault.trigger.length = read_time(value);
    if (fault.trigger.length->count() == 0) throw os::Error(EINVAL, "give a time above 0");
    return spell_time(*fault.trigger.length);
}

std::string read_jitter(Fault& fault, std::string_view value) {
    fault.jitter = read_time(value);
    if (sense::for_delay(fault) && fault.jitter > fault.time)
        throw os::Error(EINVAL, "give no more than the delay");
    return fault.jitter.count() == 0 ? "" : spell_time(fault.jitter);
}

/// In the order of the canonical text.
constexpr auto spec_keys = std::to_array<SpecKey>({
    {"errno", sense::for_calls,
     [](Fault& fault, std::string_view value) {
         fault.error = read_errno(value);
         return fault.error == ENOMEM ? "" : spell_errno(fault.error);
     }},
    {"by", sense::for_reorder,
     [](Fault& fault, std::string_view value) {
         fault.time = read_time(value);
         return fault.time == usual_reordering ? "" : spell_time(fault.time);
     }},
    {"jitter", sense::for_delay, read_jitter},
    {"queue", sense::for_rate,
     [](Fault& fault, std::string_view value) { return spell_size(fault.queue.emplace(read_size(value))); }},
    {"ecn", sense::for_rate,
     [](Fault& fault, std::string_view value) { return spell_marking(fault.marking.emplace(read_marking(value))); }},
    {"adapter", sense::always, read_adapter},
    {"peer", sense::for_frames,
     [](Fault& fault, std::string_view value) {
         return spell_network(fault.selector.peer.emplace(read_network(value)));
     }},
    {"qp", sense::for_qps,
     [](Fault& fault, std::string_view value) {
         return os::text(os::Hex{fault.selector.qp.emplace(read_count(value, 1, 0xffffff))});
     }},
    {"qp-index", sense::for_qps,
     [](Fault& fault, std::string_view value) {
         return os::text(fault.selector.qp_index.emplace(read_count(value, 1, 0xffffffff)));
     }},
    {"type", sense::for_qps,
     [](Fault& fault, std::string_view value) {
         return spell_qp_type(fault.selector.type.emplace(read_qp_type(value)));
     }},
    {"opcode", sense::for_frames,
     [](Fault& fault, std::string_view value) {
         std::uint32_t& opcodes = fault.selector.opcodes.emplace(0);
         for (const auto name : words::split(value, "+|")) opcodes |= read_opcodes(name);
         return spell_opcodes(opcodes);
     }},
    {"dir", sense::for_frames,
     [](Fault& fault, std::string_view value) {
         const auto direction = fault.selector.direction = read_direction(value);
         if (direction == usual_direction(fault)) return std::string();
         if (fault.kind != FaultKind::rnr) return spell_direction(direction);
         throw os::Error(EINVAL, "only what comes in needs a receive; leave dir out");
     }},
    {"chance", sense::unless_limit,
     [](Fault& fault, std::string_view value) {
         const double chance = read_chance(value);
         if (chance == 1 && (fault.befalls_frames() || sense::for_calls(fault))) {
             return std::string();
         }
         return spell_chance(fault.trigger.chance.emplace(chance));
     }},
    {"nth", sense::unless_limit,
     [](Fault& fault, std::string_view value) {
         return os::text(fault.trigger.nth = read_count(value, 1));
     }},
    {"every", sense::unless_limit,
     [](Fault& fault, std::string_view value) {
         return os::text(fault.trigger.every = read_count(value, 1));
     }},
    {"count", sense::for_many_hits,
     [](Fault& fault, std::string_view value) {
         return os::text(fault.trigger.count.emplace(read_count(value, 1)));
     }},
    {"after", sense::always,
     [](Fault& fault, std::string_view value) {
         fault.trigger.after = read_time(value);
         return fault.trigger.after.count() == 0 ? "" : spell_time(fault.trigger.after);
     }},
    {"for", sense::for_a_while, read_length},
});

/// NAME[=VALUE]
struct SpecItem {
    explicit SpecItem(std::string_view text)
        : name(words::trimmed(text.substr(0, text.find('=')))) {
        has_value = text.find('=') != std::string_view::npos;
        value = words::trimmed(text.substr(has_value ? text.find('=') + 1 : text.size()));
    }

    std::string_view name;
    std::string_view value;
    bool has_value;
};

class SpecReader {
public:
    explicit SpecReader(std::string_view spec) : spec_(spec) {}

    Fault read() && {
        const std::vector<std::string_view> items = words::split(spec_, ",");
        for (const std::string_view item : items) refuse_decimal_comma(item);
        read_kind(SpecItem(items[0]));
        for (std::size_t i = 1; i < items.size(); ++i) {
            const SpecItem item(items[i]);
            read_key(item.name, item);
        }
        check_keys();
        for (const SpecKey& key : spec_keys) {
            const std::string& value = given(key).spelling;
            if (value.empty() || key.name == value_key_) continue;
            fault_.text += os::text(',', key.name, '=', value);
        }
        return std::move(fault_);
    }

private:
    struct Given {
        std::string_view word;  ///< empty if the key was not given
        std::string spelling;
    };

    template <typename... Parts>
    [[noreturn]] void refuse(std::string_view word, const Parts&... cure) const {
        const auto width = [](std::string_view text) {  // of UTF-8
            return static_cast<std::size_t>(
                std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
        };
        throw os::Error(EINVAL, "bad fault spec: ", cure..., "\n    ", spec_, "\n    ",
                        std::string(width(spec_.substr(0, word.data() - spec_.data())), ' '),
                        std::string(std::max<std::size_t>(width(word), 1), '^'));
    }

    /// Lays the blame for whatever `reader` throws on the item's value.
    std::string read_value(const SpecItem& item, const auto& reader) {
        try {
            return reader(fault_, item.value);
        } catch (const os::Error& error) {
            if (item.value.empty()) refuse(item.value, item.name, " needs a value: ", error.what());
            refuse(item.value, item.name, " cannot be '", item.value, "': ", error.what());
        }
    }

    void refuse_decimal_comma(std::string_view item) const {
        if (item.data() == spec_.data() || item.empty() || item[0] < '0' || item[0] > '9') return;
        refuse(item, "a comma begins the next KEY=VALUE; write a fraction with a point, as in 0.5");
    }

    void read_kind(const SpecItem& item) {
        std::vector<std::string_view> choices;
        for (const KindName& entry : kind_names) {
            if (words::same(item.name, entry.name)) return begin(entry, item);
            choices.push_back(entry.name);
        }
        for (const LimitInfo& limit : lowerable_limits) {
            if (words::same(item.name, limit.name)) {
                fault_.limit = static_cast<Limit>(&limit - lowerable_limits.data());
                return begin({limit.name, FaultKind::limit}, item);
            }
            choices.push_back(limit.name);
        }
        refuse(item.name, "'", item.name, "' is no fault: choose ", words::one_of(choices));
    }

    void begin(const KindName& entry, const SpecItem& item) {
        fault_.text = kind_name_ = entry.name;
        fault_.kind = entry.kind;
        fault_.selector.direction = usual_direction(fault_);
        if (entry.kind == FaultKind::reorder) fault_.time = usual_reordering;
        if (entry.kind == FaultKind::fail) fault_.error = ENOMEM;
        value_key_ = entry.value_key;
        if (!value_key_.empty()) {
            if (item.has_value) read_key(value_key_, item);
        } else if (const std::string value = read_value(item, read_own_value); !value.empty()) {
            fault_.text += '=' + value;
        }
    }

    static std::string read_own_value(Fault& fault, std::string_view value) {
        switch (fault.kind) {
        case FaultKind::delay: return spell_time(fault.time = read_time(value));
        case FaultKind::rate: return spell_rate(fault.rate = read_rate(value));
        case FaultKind::address_change: return os::text(fault.address = read_host(value));
        case FaultKind::fail: return fault.verb = read_verb(value);
        case FaultKind::limit:
            if (fault.limit == Limit::max_mr_size) {
                return spell_size(fault.value = read_size(value));
            }
            fault.value =
                read_count(value, 0, lowerable_limits[static_cast<std::size_t>(fault.limit)].most);
            return os::text(fault.value);
        default:
            if (value.empty()) return "";
            throw os::Error(EINVAL, "it takes no value; say when with after=, nth= or chance=");
        }
    }

    void read_key(std::string_view name, const SpecItem& item) {
        if (words::same(name, "address")) name = "peer";
        const auto* key = std::ranges::find_if(
            spec_keys, [&](const SpecKey& known) { return words::same(known.name, name); });
        if (key == spec_keys.end()) {
            refuse(item.name, "'", name, "' is no key: choose ", suitable_keys(),
                   "; a semicolon begins another fault");
        }
        if (!given(*key).word.empty()) refuse(item.name, key->name, " is given twice");
        given(*key) = {item.name, read_value(item, key->read)};
        if (key->name == value_key_ && !given(*key).spelling.empty()) {
            fault_.text += '=' + given(*key).spelling;
        }
    }

    /// The same, had it a trigger that picks frames.
    Fault picking() const {
        Fault fault = fault_;
        fault.trigger.nth = 1;
        return fault;
    }

    std::string suitable_keys() const {
        std::vector<std::string_view> names;
        for (const SpecKey& key : spec_keys) {
            if (key.suits(picking())) names.push_back(key.name);
        }
        return words::one_of(names);
    }

    void check_keys() {
        for (const SpecKey& key : spec_keys) {
            const std::string_view word = given(key).word;
            if (word.empty()) continue;
            if (key.name == "every" && fault_.trigger.nth != 0) {
                refuse(word, "choose nth or every, not both");
            }
            if (key.suits(fault_)) continue;
            if (key.suits(picking())) {
                refuse(word, kind_name_, " takes ", word,
                       " only if nth, every or chance picks a frame that sets it off");
            }
            refuse(word, fault_.text, " takes no ", word, ": choose ", suitable_keys());
        }
    }

    Given& given(const SpecKey& key) {
        return given_[static_cast<std::size_t>(&key - spec_keys.data())];
    }

    std::string_view spec_;
    std::string_view kind_name_;
    std::string_view value_key_;
    std::array<Given, spec_keys.size()> given_;
    Fault fault_;
};

}  // namespace

std::vector<Fault> parse_faults(std::string_view specs) {
    constexpr std::size_t most_specs = 64;
    constexpr std::size_t most_bytes = 4096;
    if (specs.size() > most_bytes) {
        throw os::Error(EINVAL, "the fault specs have ", specs.size(), " bytes: keep them within ",
                        most_bytes);
    }
    std::vector<Fault> faults;
    for (const std::string_view spec : words::split(specs, ";")) {
        if (!spec.empty()) faults.push_back(SpecReader(spec).read());
    }
    if (faults.size() > most_specs) {
        throw os::Error(EINVAL, "there are ", faults.size(), " fault specs: give at most ",
                        most_specs);
    }
    return faults;
}

}  // namespace softhca::device
