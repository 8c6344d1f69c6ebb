// The interposed calls that scan or walk folders, which libc does with internal calls that bypass
// the shim.

#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "os/function_ref.hpp"
#include "verbs-provider/shim/nodes/node_kind.hpp"
#include "verbs-provider/shim/support/handle_states.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/redirection.hpp"
#include "verbs-provider/shim/sysfs/writes.hpp"

namespace softhca::shim {
namespace {

/// Returns whether the file is a node. `path` comes from a redirected walk, and so is absolute.
bool fix_walked_node_mode(const char* path, struct stat& status) {
    if (!S_ISREG(status.st_mode) || !is_node_in_tree(AT_FDCWD, path)) return false;
    status.st_mode = node_mode;
    return true;
}

/// A plain free() from here binds to the shim's own. It would skip an allocator or a sanitizer that
/// comes earlier in the search order, and from which malloc() got the block.
void free_as_program(void* block) {
    reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "free"))(block);
}

// scandir

using Select = int (*)(const dirent*);
using Compare = int (*)(const dirent**, const dirent**);

/// Returns the count, or -1. The caller frees the entries.
int collect_entries(DIR* stream, dirent**& entries, Select select) {
    int count = 0;
    while (const dirent* entry = readdir(stream)) {
        if (select && !select(entry)) continue;
        void* longer = reallocarray(static_cast<void*>(entries), count + 1, sizeof(dirent*));
        if (longer) entries = static_cast<dirent**>(longer);
        void* copy = longer ? std::malloc(entry->d_reclen) : nullptr;
        if (!copy) {
            while (count > 0) free_as_program(entries[--count]);
            free_as_program(static_cast<void*>(std::exchange(entries, nullptr)));
            return fail(ENOMEM);
        }
        entries[count++] = static_cast<dirent*>(std::memcpy(copy, entry, entry->d_reclen));
    }
    return count;
}

int scan_through_shim(int folder, const char* path, dirent**& entries, Select select,
                      Compare compare) {
    const NoCancellation no_cancellation;
    const int opened = openat(folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR* stream = opened >= 0 ? fdopendir(opened) : nullptr;
    if (!stream) {
        if (opened >= 0) close(opened);
        return -1;
    }
    entries = nullptr;
    const int count = collect_entries(stream, entries, select);
    closedir(stream);
    if (compare && count > 0) {
        std::qsort(static_cast<void*>(entries), count, sizeof(dirent*),
                   reinterpret_cast<comparison_fn_t>(compare));
    }
    return count;
}

// ftw

using Visit = os::FunctionRef<int(const char*, const struct stat*, int, FTW*)>;

/// The callback of this thread's innermost walk. nftw has no argument that could carry it.
[[gnu::tls_model("initial-exec")]] constinit thread_local const Visit* current_visit = nullptr;

int visit_outside_tree(const char* path, const struct stat* status, int kind, FTW* place) {
    const Visit* visit = current_visit;
    const Path<PATH_MAX> shown = outside_tree(path);
    struct stat shown_status = *status;
    if (kind == FTW_F) fix_walked_node_mode(path, shown_status);
    FTW shown_place{static_cast<int>(shown.view().rfind('/') + 1), place->level};
    const int result = (*visit)(shown.c_str(), &shown_status, kind, &shown_place);
    current_visit = visit;
    return result;
}

int walk_in_tree(const char* path, Visit visit, int descriptors, int flags) {
    current_visit = &visit;
    return SOFTHCA_NEXT(nftw)(path, visit_outside_tree, descriptors, flags);
}

// fts

/// Shows the program an entry's path as it would be outside the tree. libc builds each path from
/// the previous one, so the real path is restored before libc continues.
struct Traversal {
    FTSENT* entry = nullptr;
    char* real_path = nullptr;
    decltype(FTSENT::fts_pathlen) real_length = 0;
    std::array<char, PATH_MAX> shown_path{};

    void show(FTSENT& found, int options) {
        if (found.fts_info == FTS_F && !(options & FTS_NOSTAT) &&
            fix_walked_node_mode(found.fts_path, *found.fts_statp)) {
            found.fts_info = FTS_DEFAULT;
        }
        const Path<PATH_MAX> shown = outside_tree(found.fts_path);
        if (!shown.valid()) return;
        *std::ranges::copy(shown.view(), shown_path.begin()).out = '\0';
        entry = &found;
        real_path = std::exchange(found.fts_path, shown_path.data());
        real_length = found.fts_pathlen;
        found.fts_pathlen = static_cast<decltype(real_length)>(real_length + shown.view().size() -
                                                               std::strlen(real_path));
    }

    void restore() {
        if (!entry) return;
        entry->fts_path = real_path;
        std::exchange(entry, nullptr)->fts_pathlen = real_length;
    }
};

constinit HandleStates<FTS, Traversal, 8> traversals;

using Order = int (*)(const FTSENT**, const FTSENT**);

/// Returns the redirected path, which the caller frees, or null if `path` is not redirected.
char* redirected_copy(const char* path) {
    return with_target(AT_FDCWD, path, [](const Target& target) {
        return target.redirected ? strdup(target.path) : nullptr;
    });
}

}  // namespace

extern "C" {

int scandirat(int folder, const char* path, dirent*** entries, Select select, Compare compare) {
    if (may_be_ours(path) || may_lie_in_tree(folder, path) ||
        !mount_points_in(folder, path).empty())
        return scan_through_shim(folder, path, *entries, select, compare);
    return SOFTHCA_NEXT(scandirat)(folder, path, entries, select, compare);
}

int scandir(const char* path, dirent*** entries, Select select, Compare compare) {
    return scandirat(AT_FDCWD, path, entries, select, compare);
}

// GLOB_ALTDIRFUNC makes libc's glob use the shim's functions.
int glob(const char* pattern, int flags, int (*on_error)(const char*, int),
         glob_t* found) noexcept {
    const bool may_match_ours =
        may_be_ours(pattern) || std::strstr(pattern, "/sys/") || std::strstr(pattern, "/dev/");
    if (may_match_ours && !(flags & GLOB_ALTDIRFUNC)) {
        flags |= GLOB_ALTDIRFUNC;
        found->gl_opendir = [](const char* path) -> void* { return opendir(path); };
        found->gl_readdir = [](void* stream) { return readdir(static_cast<DIR*>(stream)); };
        found->gl_closedir = [](void* stream) { closedir(static_cast<DIR*>(stream)); };
        found->gl_stat = stat;
        found->gl_lstat = lstat;
    }
    return SOFTHCA_NEXT(glob)(pattern, flags, on_error, found);
}

int nftw(const char* path, __nftw_func_t visit, int descriptors, int flags) {
    return with_target(AT_FDCWD, path, [=](const Target& target) {
        return target.redirected ? walk_in_tree(target.path, visit, descriptors, flags)
                                 : SOFTHCA_NEXT(nftw)(path, visit, descriptors, flags);
    });
}

int ftw(const char* path, __ftw_func_t visit, int descriptors) {
    const auto adapted = [=](const char* file, const struct stat* status, int kind, FTW*) {
        return visit(file, status, kind);
    };
    return with_target(AT_FDCWD, path, [&](const Target& target) {
        return target.redirected ? walk_in_tree(target.path, adapted, descriptors, 0)
                                 : SOFTHCA_NEXT(ftw)(path, visit, descriptors);
    });
}

FTS* fts_open(char* const* roots, int options, Order order) {
    std::size_t count = 0;
    while (roots[count]) ++count;
    if (std::none_of(roots, roots + count, may_be_ours))
        return SOFTHCA_NEXT(fts_open)(roots, options, order);
    auto** copy = static_cast<char**>(std::calloc(count + 1, sizeof(char*)));
    if (!copy) return nullptr;
    std::transform(roots, roots + count, copy, [](char* root) {
        char* redirected = redirected_copy(root);
        return redirected ? redirected : root;
    });
    FTS* traversal = SOFTHCA_NEXT(fts_open)(copy, options, order);
    if (traversal && !std::equal(roots, roots + count, copy)) traversals.add(traversal, {});
    for (std::size_t i = 0; i < count; ++i) {
        if (copy[i] != roots[i]) free_as_program(copy[i]);
    }
    free_as_program(static_cast<void*>(copy));
    return traversal;
}

FTSENT* fts_read(FTS* traversal) {
    Traversal* state = traversals.find(traversal);
    if (state) state->restore();
    FTSENT* entry = SOFTHCA_NEXT(fts_read)(traversal);
    if (state && entry) state->show(*entry, traversal->fts_options);
    return entry;
}

FTSENT* fts_children(FTS* traversal, int options) {
    Traversal* state = traversals.find(traversal);
    FTSENT* current = state ? state->entry : nullptr;
    if (current) state->restore();
    FTSENT* children = SOFTHCA_NEXT(fts_children)(traversal, options);
    if (current) state->show(*current, traversal->fts_options);
    return children;
}

int fts_close(FTS* traversal) {
    if (Traversal* state = traversals.find(traversal)) state->restore();
    traversals.remove(traversal);
    return SOFTHCA_NEXT(fts_close)(traversal);
}

}  // extern "C"
}  // namespace softhca::shim
