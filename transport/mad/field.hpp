#pragma once

#include <cstdint>

#include "transport/wire/bytes.hpp"

namespace softhca::transport::mad {

/// A big-endian field of a MAD. Its offset and width are in bits, and bit 0 is the most significant
/// bit of the first byte.
struct Field {
    unsigned offset = 0;
    unsigned width = 0;

    /// The same field, in an attribute that lies `bytes` into a record.
    constexpr Field after(unsigned bytes) const { return {offset + 8 * bytes, width}; }
    /// An entry of the table whose first entry this is.
    constexpr Field operator[](std::size_t index) const {
        return {offset + static_cast<unsigned>(index) * width, width};
    }

    // These are for numbers, which have at most 64 bits. set() drops the bits that do not fit.
    template <typename Number = std::uint64_t>
    Number of(Bytes data) const {
        std::uint64_t value = 0;
        for (unsigned bit = offset; bit < offset + width; ++bit) {
            value = value << 1 | ((data[bit / 8] & mask(bit)) != 0 ? 1 : 0);
        }
        return static_cast<Number>(value);
    }
    template <typename Number>
    void set(MutableBytes data, Number number) const {
        auto value = static_cast<std::uint64_t>(number);
        for (unsigned bit = offset + width; bit-- > offset; value >>= 1) {
            const unsigned others = data[bit / 8] & ~mask(bit);
            data[bit / 8] = static_cast<std::uint8_t>(others | ((value & 1) != 0 ? mask(bit) : 0));
        }
    }
    void copy(Bytes from, MutableBytes to) const { set(to, of(from)); }

    // These are for fields of whole bytes.
    Bytes bytes_of(Bytes data) const { return data.subspan(offset / 8, width / 8); }
    MutableBytes bytes_in(MutableBytes data) const { return data.subspan(offset / 8, width / 8); }

private:
    static constexpr unsigned mask(unsigned bit) { return 0x80U >> bit % 8; }
};

}  // namespace softhca::transport::mad
