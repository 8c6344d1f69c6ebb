#pragma once

#include <string>
#include <string_view>

// Pictures have no background, so every colour is a middle tone that shows on white as on black.
namespace softhca::plot {

inline constexpr const char* text_colour = "#768390";

std::string picture(double width, double height, std::string_view elements);
/// Draws `text`, which must be UTF-8. Markup in it is escaped.
std::string label(double x, double y, std::string_view text, std::string_view attributes = "");
std::string segment(double x1, double y1, double x2, double y2, std::string_view attributes);
std::string grid_line(double x1, double y1, double x2, double y2);

}  // namespace softhca::plot
