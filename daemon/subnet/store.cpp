#include "daemon/subnet/store.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "os/replace_file.hpp"

namespace softhca::fabric::subnet {
namespace {

constexpr auto registers_file_name = "subnet-registers";

template <typename Value>
std::string_view image_of(const Value& value) {
    static_assert(std::is_trivially_copyable_v<Value>);
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

std::unique_ptr<Model> Store::load() const {
    const os::Descriptor file(
        openat(folder_.get(), registers_file_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    const auto state = file ? device::read_subnet(folder_) : nullptr;
    if (!state) return nullptr;
    auto model = std::make_unique<Model>(device::SubnetManager::builtin);
    model->state = *state;
    if (read(file.get(), &model->registers, sizeof(Registers)) != sizeof(Registers)) return nullptr;
    return model;
}

bool Store::save(const Model& model) {
    if (image_of(model.registers) != saved_registers_) {
        os::replace_file(folder_, registers_file_name, image_of(model.registers));
        saved_registers_ = image_of(model.registers);
    }
    if (image_of(model.state) == saved_state_) return false;
    device::write_subnet(folder_, model.state);
    saved_state_ = image_of(model.state);
    return true;
}

}  // namespace softhca::fabric::subnet
