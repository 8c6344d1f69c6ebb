#include "daemon/subnet/store.hpp"

#include "fabric/ipc/shared_file.hpp"

namespace softhca::daemon::subnet {
namespace {

constexpr auto registers_file_name = "subnet-registers";

}  // namespace

std::unique_ptr<Model> Store::load() const {
    const auto state = fabric::read_subnet(folder_);
    if (!state) return nullptr;
    auto model = std::make_unique<Model>(fabric::SubnetManager::builtin);
    model->state = *state;
    if (!fabric::load_record(folder_, registers_file_name, model->registers)) return nullptr;
    return model;
}

bool Store::save(const Model& model) {
    if (fabric::bytes_of(model.registers) != saved_registers_) {
        fabric::store_record(folder_, registers_file_name, model.registers);
        saved_registers_ = fabric::bytes_of(model.registers);
    }
    if (fabric::bytes_of(model.state) == saved_state_) return false;
    fabric::write_subnet(folder_, model.state);
    saved_state_ = fabric::bytes_of(model.state);
    return true;
}

}  // namespace softhca::daemon::subnet
