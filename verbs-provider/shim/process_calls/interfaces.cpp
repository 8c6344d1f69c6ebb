// The interposed getifaddrs. In a program that uses libibverbs, the list of network interfaces must
// agree with the devices.

#include <ifaddrs.h>
#include <link.h>

#include <cstring>

#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

bool has_libibverbs() {
    const auto is_libibverbs = [](dl_phdr_info* object, std::size_t, void*) -> int {
        return std::strstr(object->dlpi_name, "libibverbs") != nullptr;
    };
    return dl_iterate_phdr(is_libibverbs, nullptr) != 0;
}

}  // namespace

extern "C" int getifaddrs(ifaddrs** list) noexcept {
    const int result = SOFTHCA_NEXT(getifaddrs)(list);
    if (result == 0 && !inside_provider && has_libibverbs())
        call_provider(&ProviderHooks::amend_interfaces, *list);
    return result;
}

}  // namespace softhca::shim
