#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string_view>

#include "device/context/process_state.hpp"

// The provider's side of /dev/infiniband/umadN and issmN. See ProviderHooks.
namespace softhca::provider::mad {

int open_node(device::ProcessState& process_state, std::string_view name, int flags) noexcept;
ssize_t read_node(int reader, ino_t pipe, void* data, std::size_t size) noexcept;
ssize_t write_node(int reader, ino_t pipe, const void* data, std::size_t size) noexcept;
int control_node(int reader, ino_t pipe, unsigned long request, void* argument) noexcept;

}  // namespace softhca::provider::mad
