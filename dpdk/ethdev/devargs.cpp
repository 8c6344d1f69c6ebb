#include "dpdk/ethdev/devargs.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <sstream>

#include "os/error.hpp"

namespace softhca::dpdk {
namespace {

std::string_view key_of(std::string_view argument) {
    return argument.substr(0, argument.find('='));
}

std::string joined(const auto& parts, const char* separator) {
    std::string text;
    for (const auto& part : parts) text.append(text.empty() ? "" : separator).append(part);
    return text;
}

}  // namespace

Devargs::Devargs(const std::string& text) {
    std::istringstream parts(text);
    std::getline(parts, name, ',');
    for (std::string part; std::getline(parts, part, ',');) arguments_.push_back(part);
}

std::optional<std::string> Devargs::find(std::string_view key) const {
    const auto found = std::ranges::find(arguments_, key, key_of);
    if (found == arguments_.end()) return std::nullopt;
    return found->substr(std::min(key.size() + 1, found->size()));
}

std::size_t Devargs::number(std::string_view key, std::size_t otherwise) const {
    const auto text = find(key);
    if (!text) return otherwise;
    std::uint32_t value = 0;
    const char* const end = text->data() + text->size();
    if (std::from_chars(text->data(), end, value).ptr != end || value == 0) {
        throw os::Error(EINVAL, key, "= takes a positive number, not '", *text, "'");
    }
    return value;
}

void Devargs::set_default(std::string_view key, const std::string& value) {
    if (!find(key)) arguments_.push_back(os::text(key, '=', value));
}

void Devargs::erase(std::string_view key) {
    std::erase_if(arguments_, [&](const std::string& argument) { return key_of(argument) == key; });
}

void Devargs::allow_only(std::initializer_list<std::string_view> keys) const {
    for (const std::string& argument : arguments_) {
        const bool has_value = key_of(argument).size() + 1 < argument.size();
        if (has_value && std::ranges::find(keys, key_of(argument)) != keys.end()) continue;
        throw os::Error(EINVAL, "the driver does not understand '", argument,
                        "'; it takes KEY=VALUE for the keys ", joined(keys, ", "),
                        ", gateway, idle, mtu and vlan");
    }
}

std::string Devargs::arguments() const {
    return joined(arguments_, ",");
}

std::string Devargs::text() const {
    return arguments_.empty() ? name : name + ',' + arguments();
}

}  // namespace softhca::dpdk
