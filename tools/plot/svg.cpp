#include "tools/plot/svg.hpp"

#include <fmt/format.h>

namespace softhca::plot {
namespace {

std::string escaped(std::string_view text) {
    std::string safe;
    for (const char letter : text) {
        switch (letter) {
        case '&': safe += "&amp;"; break;
        case '<': safe += "&lt;"; break;
        case '>': safe += "&gt;"; break;
        default: safe += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
        }
        // XML forbids these two characters, so they become U+FFFD.
        if (safe.ends_with("\uFFFE") || safe.ends_with("\uFFFF")) safe.back() = '\xbd';
    }
    return safe;
}

}  // namespace

std::string picture(double width, double height, std::string_view elements) {
    return fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
        "font-family='sans-serif' font-size='12' fill='{2}'>\n{3}</svg>\n",
        width, height, text_colour, elements);
}

std::string label(double x, double y, std::string_view text, std::string_view attributes) {
    return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                       escaped(text));
}

std::string segment(double x1, double y1, double x2, double y2, std::string_view attributes) {
    return fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' {}/>\n", x1, y1, x2, y2, attributes);
}

std::string grid_line(double x1, double y1, double x2, double y2) {
    return segment(x1, y1, x2, y2, fmt::format("stroke='{}' stroke-opacity='0.3'", text_colour));
}

}  // namespace softhca::plot
