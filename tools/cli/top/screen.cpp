#include "tools/cli/top/screen.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "tools/cli/base/escape.hpp"

namespace softhca::cli {
namespace {

/// Parameters of ANSI's "select graphic rendition".
namespace style {
constexpr std::string_view plain = "0", bold = "1", faint = "2", reverse = "7";
constexpr std::string_view red = "1;31", green = "32", yellow = "33", cyan = "36";
}  // namespace style

struct Cell {
    std::string text;
    std::string_view style = style::plain;
};

struct Column {
    std::string_view heading;
    std::size_t width;  ///< the minimum
    bool is_number;
    int priority;  ///< a narrow terminal loses the lowest first
};

constexpr std::array all_columns{
    Column{"ADAPTER, PROCESS, QP", 20, false, 9},
    Column{"STATE", 6, false, 8},
    Column{"PEER", 4, false, 3},
    Column{"SENT", 9, true, 7},
    Column{"RECEIVED", 9, true, 6},
    Column{"PKT/s", 6, true, 2},
    Column{"RETX/s", 6, true, 5},
    Column{"RETX", 6, true, 1},
    Column{"ERRORS", 6, true, 4},
    Column{"LOAD", 12, false, 0},
};
constexpr std::string_view gap = "  ";
constexpr std::size_t bar_width = all_columns.back().width;

using Row = std::array<Cell, all_columns.size()>;
using Widths = std::array<std::size_t, all_columns.size()>;  ///< 0 for a hidden column

/// Formats a number with three digits and an SI prefix.
Cell amount(double value, std::string_view unit, std::string_view style) {
    if (value < 0.5) return {"-", style::faint};
    constexpr std::array prefixes{"", "k", "M", "G", "T", "P", "E"};
    std::size_t power = 0;
    for (; value >= 999.5 && power + 1 < prefixes.size(); ++power) value /= 1000;
    const int decimals = power == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    return {fmt::format("{:.{}f}{}{}{}", value, decimals, unit.empty() ? "" : " ", prefixes[power],
                        unit),
            style};
}

std::string bar(double share) {
    const auto halves = static_cast<std::size_t>(std::ceil(std::min(share, 1.0) * bar_width * 2));
    std::string text;
    for (std::size_t i = 0; i < halves / 2; ++i) text += "━";
    return halves % 2 == 0 ? text : text + "╸";
}

std::string_view style_of_state(std::string_view state) {
    if (state == "ACTIVE" || state == "RTS" || state == "RTR") return style::green;
    const bool is_bad = state == "DOWN" || state == "REMOVED" || state == "ERR" || state == "SQE";
    return is_bad ? style::red : style::yellow;
}

/// Flattens the tree into rows, with at most `limit` processes under each adapter, and as many QPs
/// under each process.
struct Rows {
    Rows(const std::vector<Activity>& adapters, std::size_t most_parts) : limit(most_parts) {
        for (const Activity& adapter : adapters) full_load = std::max(full_load, adapter.load());
        for (const Activity& adapter : adapters) {
            add(adapter, "", style::bold);
            add_parts(adapter, "", "process");
        }
    }

    void add(const Activity& of, const std::string& branch, std::string_view weight) {
        rows.push_back({Cell{branch + of.name, weight},
                        {of.state, style_of_state(of.state)},
                        {of.peer, branch.empty() ? style::faint : style::plain},
                        amount(of.sent_bytes * 8, "b/s", weight),
                        amount(of.received_bytes * 8, "b/s", weight),
                        amount(of.packets, "", weight),
                        amount(of.retransmissions, "", style::yellow),
                        amount(static_cast<double>(of.all_retransmissions), "", style::yellow),
                        amount(static_cast<double>(of.all_errors), "", style::red),
                        {bar(of.load() / full_load), branch.empty() ? style::cyan : style::faint}});
    }

    void add_parts(const Activity& whole, const std::string& indent, const std::string& noun) {
        const std::size_t count = whole.parts.size();
        for (std::size_t i = 0; i < count; ++i) {
            const bool is_last = i + 1 == count;
            if (i >= limit && !is_last) {
                rows.push_back(
                    {Cell{indent + "└ " + counted(count - i, "more " + noun), style::faint}});
                return;
            }
            add(whole.parts[i], indent + (is_last ? "└ " : "├ "), style::plain);
            add_parts(whole.parts[i], is_last ? "  " : "│ ", "QP");
        }
    }

    std::size_t limit;
    double full_load = 1;  ///< the load that fills a bar
    std::vector<Row> rows;
};

/// Returns the rows that fit in `lines`. It hides the idlest QPs and processes first, and then the
/// idlest adapters.
std::vector<Row> rows_within(const std::vector<Activity>& adapters, std::size_t lines) {
    std::vector<Row> rows;
    for (std::size_t limit = lines; limit > 0; limit -= limit / 8 + 1) {
        rows = Rows(adapters, limit).rows;
        if (rows.size() <= lines) return rows;
    }
    if (rows.empty()) return rows;
    const std::size_t hidden = rows.size() - lines + 1;
    rows.resize(lines);
    rows.back() = {Cell{counted(hidden, "more line"), style::faint}};
    return rows;
}

Widths widths_within(const std::vector<Row>& rows, std::optional<ScreenSize> size) {
    Widths widths{};
    for (std::size_t i = 0; i < widths.size(); ++i) {
        widths[i] = all_columns[i].width;
        for (const Row& row : rows) widths[i] = std::max(widths[i], columns_of(row[i].text));
    }
    if (!size) {
        widths.back() = 0;
        return widths;
    }
    std::size_t room = size->columns - std::min<std::size_t>({widths[0], 26, size->columns});
    const std::size_t for_names = size->columns - room;
    for (int priority = all_columns[0].priority - 1; priority >= 0; --priority) {
        const auto* column = std::ranges::find(all_columns, priority, &Column::priority);
        std::size_t& width = widths[static_cast<std::size_t>(column - all_columns.begin())];
        if (gap.size() + width > room) width = 0;
        if (width != 0) room -= gap.size() + width;
    }
    widths[0] = std::min(widths[0] + gap.size(), for_names + room);
    return widths;
}

class Painter {
public:
    explicit Painter(std::optional<ScreenSize> size) : size_(size) {}

    std::string line(const Cell& cell) const {
        return size_ ? styled({fitted(cell.text, size_->columns), cell.style}) : cell.text;
    }

    std::string line(const Row& row, const Widths& widths, bool is_heading = false) const {
        std::string text;
        std::size_t used = 0;
        for (std::size_t i = 0; i < row.size(); ++i) {
            if (widths[i] == 0) continue;
            std::string padded(i == 0 ? "" : gap);
            used += padded.size() + widths[i];
            padded += all_columns[i].is_number ? fmt::format("{:>{}}", row[i].text, widths[i])
                                               : fitted(row[i].text, widths[i]);
            text += is_heading ? padded : styled({padded, row[i].style});
        }
        if (!size_) return text.erase(text.find_last_not_of(' ') + 1);
        text.append(size_->columns - used, ' ');
        return is_heading ? styled({text, style::reverse}) : text;
    }

private:
    std::string styled(const Cell& cell) const {
        const bool is_colour = cell.style.size() > 1;
        if (!size_ || cell.style == style::plain || (is_colour && !has_colour_)) return cell.text;
        return fmt::format("\x1b[{}m{}\x1b[0m", cell.style, cell.text);
    }

    std::optional<ScreenSize> size_;
    bool has_colour_ = std::getenv("NO_COLOR") == nullptr;
};

}  // namespace

std::vector<std::string> lay_out(const std::string& title, const std::vector<Activity>& adapters,
                                 std::optional<ScreenSize> size) {
    constexpr std::size_t above_rows = 2;
    const std::vector<Row> rows =
        rows_within(adapters, size ? size->lines - std::min(size->lines, above_rows) : SIZE_MAX);
    const Widths widths = widths_within(rows, size);
    Row headings;
    for (std::size_t i = 0; i < headings.size(); ++i) headings[i].text = all_columns[i].heading;

    const Painter painter(size);
    std::vector lines{painter.line(Cell{title, style::bold}), painter.line(headings, widths, true)};
    for (const Row& row : rows) lines.push_back(painter.line(row, widths));
    if (adapters.empty())
        lines.push_back(painter.line(Cell{"No adapter is in use.", style::faint}));
    if (size && lines.size() > size->lines) lines.resize(size->lines);
    return lines;
}

}  // namespace softhca::cli
