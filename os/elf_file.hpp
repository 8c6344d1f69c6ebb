#pragma once

#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace softhca::os {

/// Reads a 64-bit program or library. Any other file has no segments and no sections.
///
/// The shim uses this between vfork and exec, so it needs libc alone and allocates nothing.
class ElfFile {
public:
    explicit ElfFile(const char* path)
        : descriptor_(syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
        const bool is_elf = read_at(0, header_) &&
                            std::memcmp(header_.e_ident, ELFMAG, SELFMAG) == 0 &&
                            header_.e_ident[EI_CLASS] == ELFCLASS64;
        if (!is_elf) header_ = {};
    }
    ElfFile(const ElfFile&) = delete;
    ~ElfFile() {
        if (descriptor_ >= 0) syscall(SYS_close, descriptor_);
    }

    /// Whether the kernel starts it without the dynamic loader.
    bool is_static() const {
        for (std::size_t i = 0; i < header_.e_phnum; ++i) {
            Elf64_Phdr segment{};
            if (!read_at(header_.e_phoff + i * sizeof segment, segment)) return false;
            if (segment.p_type == PT_INTERP) return false;
        }
        return header_.e_phnum != 0;
    }

    /// Whether a string in the section contains `text` and continues after it. A program that only
    /// has the search text itself, as ours do, therefore does not match.
    bool has_longer_string(std::string_view section_name, std::string_view text) const {
        const Elf64_Shdr section = find_section(section_name);
        std::array<char, 4096> chunk;
        // Chunks overlap, so that a match and its next character lie within one.
        for (std::uint64_t done = 0; done < section.sh_size; done += chunk.size() - text.size()) {
            const std::uint64_t wanted =
                std::min<std::uint64_t>(chunk.size(), section.sh_size - done);
            const long size =
                syscall(SYS_pread64, descriptor_, chunk.data(), wanted, section.sh_offset + done);
            if (size <= 0) return false;
            const std::string_view bytes(chunk.data(), static_cast<std::size_t>(size));
            for (auto at = bytes.find(text); at != bytes.npos; at = bytes.find(text, at + 1)) {
                const std::size_t after = at + text.size();
                if (after < bytes.size() && bytes[after] != '\0') return true;
            }
        }
        return false;
    }

private:
    template <typename Value>
    bool read_at(std::uint64_t offset, Value& value) const {
        return syscall(SYS_pread64, descriptor_, &value, sizeof value, offset) == sizeof value;
    }

    /// Returns an empty header if there is no such section.
    Elf64_Shdr find_section(std::string_view wanted) const {
        Elf64_Shdr names{};
        if (!read_at(header_.e_shoff + header_.e_shstrndx * sizeof names, names)) return {};
        for (std::size_t i = 0; i < header_.e_shnum; ++i) {
            Elf64_Shdr section{};
            if (!read_at(header_.e_shoff + i * sizeof section, section)) break;
            std::array<char, 16> name{};
            syscall(SYS_pread64, descriptor_, name.data(), name.size() - 1,
                    names.sh_offset + section.sh_name);
            if (name.data() == wanted) return section;
        }
        return {};
    }

    long descriptor_;
    Elf64_Ehdr header_{};
};

}  // namespace softhca::os
