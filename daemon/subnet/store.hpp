#pragma once

#include <memory>
#include <string>

#include "daemon/subnet/model.hpp"

namespace softhca::daemon::subnet {

/// Saves the model in the state folder, for the next daemon. One file has the published state, and
/// another the registers.
class Store {
public:
    explicit Store(const os::Descriptor& folder) : folder_(folder) {}

    /// Null if no model has been saved.
    std::unique_ptr<Model> load() const;
    /// Writes what has changed. Returns whether the published state has.
    bool save(const Model& model);

private:
    const os::Descriptor& folder_;
    std::string saved_state_;
    std::string saved_registers_;
};

}  // namespace softhca::daemon::subnet
