#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace softhca::bench {

/// The least of the values that `percent` of them do not exceed. It reorders them; there are some.
inline double percentile(std::span<double> values, std::size_t percent) {
    const std::size_t rank = std::max<std::size_t>((values.size() * percent + 99) / 100, 1);
    std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(rank - 1));
    return values[rank - 1];
}

/// Of an even number of values, the mean of the middle two.
inline double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace softhca::bench
