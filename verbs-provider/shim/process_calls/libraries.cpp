#include "verbs-provider/shim/process_calls/libraries.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "fabric/config/program_check.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"

// GCC makes the tail call by itself, since the shim is always optimised.
#if __has_cpp_attribute(clang::musttail)
#define SOFTHCA_TAIL_CALL [[clang::musttail]]
#else
#define SOFTHCA_TAIL_CALL
#endif

namespace softhca::shim {
namespace {

struct RdmaLibrary {
    const char* file;
    const char* symbol;
};

constexpr std::array rdma_libraries{RdmaLibrary{"libibverbs.so.1", "ibv_get_device_list"},
                                    RdmaLibrary{"librdmacm.so.1", "rdma_create_id"},
                                    RdmaLibrary{"libibumad.so.3", "umad_init"}};

link_map* object_at(const void* address) {
    Dl_info ignored{};
    void* object = nullptr;
    return dladdr1(address, &ignored, &object, RTLD_DL_LINKMAP) ? static_cast<link_map*>(object)
                                                                : nullptr;
}

bool is_loaded(const RdmaLibrary& library) {
    void* handle = SOFTHCA_NEXT(dlopen)(library.file, RTLD_LAZY | RTLD_NOLOAD);
    if (handle) dlclose(handle);
    return handle != nullptr;
}

void explain_deep_binding(const RdmaLibrary& library) {
    static std::atomic<bool> has_explained;
    if (has_explained.exchange(true)) return;
    fabric::explain_no_device(library.file,
                              "it is loaded with RTLD_DEEPBIND, which bypasses LD_PRELOAD: leave "
                              "that flag out, or add the library to LD_PRELOAD");
}

/// Whether dlopen finds the same file for the shim as for `caller`.
[[gnu::noinline]] bool resolves_as_for_caller(const char* file, const void* caller) {
    if (std::strchr(file, '$')) return false;
    if (std::strchr(file, '/')) return true;
    const auto search_path_size = [](const void* code) {
        Dl_serinfo size{};
        if (link_map* object = object_at(code)) dlinfo(object, RTLD_DI_SERINFOSIZE, &size);
        return size.dls_size;
    };
    // The shim has no RUNPATH, so any that the caller has makes its search path longer.
    return search_path_size(caller) == search_path_size(&rdma_libraries);
}

/// Loads `file`, and warns of any RDMA library that it brings in, directly or not.
[[gnu::noinline]] void* load_and_check(const char* file, int flags) {
    std::array<bool, rdma_libraries.size()> was_loaded{};
    std::ranges::transform(rdma_libraries, was_loaded.begin(), is_loaded);
    void* handle = SOFTHCA_NEXT(dlopen)(file, flags);
    if (!handle) return nullptr;
    for (std::size_t i = 0; i < rdma_libraries.size(); ++i) {
        const RdmaLibrary& library = rdma_libraries[i];
        if (!was_loaded[i] && dlsym(handle, library.symbol)) explain_deep_binding(library);
    }
    dlerror();  // clears the errors of the look-ups above, which are not the program's
    return handle;
}

bool is_name_of(std::string_view file, const RdmaLibrary& library) {
    const std::string_view unversioned(library.file, std::strrchr(library.file, '.'));
    return file.find(unversioned) != file.npos;
}

[[gnu::noinline]] void check_name(const char* file) {
    for (const RdmaLibrary& library : rdma_libraries) {
        if (is_name_of(file, library) && !is_loaded(library)) explain_deep_binding(library);
    }
}

[[gnu::noinline]] void check_name_in_other_namespace(const char* file) {
    static std::atomic<bool> has_explained;
    for (const RdmaLibrary& library : rdma_libraries) {
        if (!is_name_of(file, library) || has_explained.exchange(true)) continue;
        fabric::explain_no_device(library.file,
                                  "dlmopen loads it into a namespace that LD_PRELOAD does not "
                                  "reach: load it with dlopen");
    }
}

}  // namespace

void check_for_private_libibverbs(const void* caller) {
    static std::atomic<const link_map*> last_checked;
    const KeepErrno keep_errno;
    const link_map* object = object_at(caller);
    if (!object || last_checked.exchange(object) == object) return;
    if (std::strstr(object->l_name, "libibverbs.so")) return;
    const bool is_program = *object->l_name == '\0';
    if (!fabric::contains_libibverbs(os::ElfFile(is_program ? "/proc/self/exe" : object->l_name)))
        return;
    fabric::explain_no_device(is_program ? program_invocation_name : object->l_name,
                              "it has its own copy of libibverbs inside: link it with the "
                              "system's libibverbs.so");
}

// glibc takes the RUNPATH and $ORIGIN from the object that it returns to. So wherever they matter,
// the last call must be a tail call.
extern "C" void* dlopen(const char* file, int flags) noexcept {
    if (file && (flags & (RTLD_DEEPBIND | RTLD_NOLOAD)) == RTLD_DEEPBIND) [[unlikely]] {
        if (resolves_as_for_caller(file, __builtin_return_address(0)))
            return load_and_check(file, flags);
        check_name(file);
    }
    auto* const load = SOFTHCA_NEXT(dlopen);
    SOFTHCA_TAIL_CALL return load(file, flags);
}

extern "C" void* dlmopen(Lmid_t space, const char* file, int flags) noexcept {
    if (file && space != LM_ID_BASE && (flags & RTLD_NOLOAD) == 0)
        check_name_in_other_namespace(file);
    auto* const load = SOFTHCA_NEXT(dlmopen);
    SOFTHCA_TAIL_CALL return load(space, file, flags);
}

}  // namespace softhca::shim
