#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "os/error.hpp"

namespace softhca::tests::host {

/// Each is given what follows its name and an equals sign. It throws if it fails.
using Steps = std::map<std::string, std::function<void(const std::string&)>>;

Steps process_steps();
Steps verbs_steps();
Steps connection_steps();

/// Writes a line to the report.
void say(const std::string& line);

/// The descriptor of the listener's event channel, or -1.
int listening_descriptor();

/// For calls that return zero on success.
inline void must(int result, const char* call) {
    os::check(result == 0 ? 0 : -1, call);
}

template <typename Object>
Object* must(Object* result, const char* call) {
    must(result == nullptr, call);
    return result;
}

template <auto destroy>
struct Destroy {
    void operator()(auto* object) const { destroy(object); }
};

template <typename Object, auto destroy>
using Owned = std::unique_ptr<Object, Destroy<destroy>>;

}  // namespace softhca::tests::host
