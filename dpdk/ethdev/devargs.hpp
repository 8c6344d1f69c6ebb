#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace softhca::dpdk {

/// A device as DPDK spells it: NAME[,KEY=VALUE]...
class Devargs {
public:
    explicit Devargs(const std::string& text);

    std::optional<std::string> find(std::string_view key) const;
    /// Throws if the value is not a positive number.
    std::size_t number(std::string_view key, std::size_t otherwise) const;

    /// Adds an argument, unless the user gave it.
    void set_default(std::string_view key, const std::string& value);
    void erase(std::string_view key);
    /// Throws if there is any other key. Drivers ignore those, or fail without a message.
    void allow_only(std::initializer_list<std::string_view> keys) const;

    std::string arguments() const;
    std::string text() const;

    std::string name;

private:
    std::vector<std::string> arguments_;
};

}  // namespace softhca::dpdk
