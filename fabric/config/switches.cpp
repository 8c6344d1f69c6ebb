#include "fabric/config/switches.hpp"

#include "fabric/config/tokens.hpp"

namespace softhca::fabric {

std::uint64_t read_switches(std::string_view text, std::span<const Switch> table) {
    constexpr std::string_view negation = "no-";
    std::uint64_t on = 0;
    std::uint64_t off = 0;
    for (std::string_view name : tokens::split(text, ", \t")) {
        if (name.empty()) continue;
        const bool is_off = tokens::same(name.substr(0, negation.size()), negation);
        if (is_off) name.remove_prefix(negation.size());
        const Switch* found = tokens::find(name, table);
        if (found == nullptr) {
            throw os::Error(EINVAL, "there is no '", name, "'; choose ",
                            tokens::one_of(tokens::names_in(table)),
                            ", with 'no-' in front to switch it off");
        }
        (is_off ? off : on) |= std::uint64_t{1} << (found - table.data());
    }
    if ((on == 0) == (off == 0)) {
        throw os::Error(EINVAL, "either list the only ones that you want, or list those that you ",
                        "do not want, each with 'no-' in front");
    }
    return on != 0 ? on : ((std::uint64_t{1} << table.size()) - 1) & ~off;
}

std::string switch_names(std::uint64_t bits, std::span<const Switch> table) {
    std::string names;
    for (const Switch& entry : table) {
        if ((bits & 1) != 0) names.append(names.empty() ? "" : ",").append(entry.name);
        bits >>= 1;
    }
    return names;
}

}  // namespace softhca::fabric
