#pragma once

#include <string>
#include <string_view>

// Pictures have no background, so every colour is a middle tone that shows on white as on black.
namespace softhca::report {

inline constexpr const char* ink = "#768390";

std::string picture(double width, double height, std::string_view elements);
/// `text` is UTF-8, and stays text.
std::string label(double x, double y, std::string_view text, std::string_view attributes = "");
std::string segment(double x1, double y1, double x2, double y2, std::string_view attributes);
std::string grid_line(double x1, double y1, double x2, double y2);

}  // namespace softhca::report
