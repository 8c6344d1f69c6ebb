#pragma once

#include <memory>
#include <string>

#include "daemon/subnet/model.hpp"

namespace softhca::fabric::subnet {

/// The model's files in the state folder: the published state, and the registers, from which the
/// next daemon carries on.
class Store {
public:
    explicit Store(const os::Descriptor& folder) : folder_(folder) {}

    /// Null if there is none.
    std::unique_ptr<Model> load() const;
    /// Writes what has changed. Returns whether the published state has.
    bool save(const Model& model);

private:
    const os::Descriptor& folder_;
    std::string saved_state_;
    std::string saved_registers_;
};

}  // namespace softhca::fabric::subnet
