// Stands in for free(), as a tool that counts allocations does.

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc chose the name
extern "C" void __libc_free(void* block) noexcept;

extern "C" [[gnu::visibility("default")]] void free(void* block) noexcept {
    __libc_free(block);
}
