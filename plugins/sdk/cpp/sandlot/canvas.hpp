// Draws an environment.

#pragma once

#include <sandlot.h>

#include <cstdlib>
#include <span>
#include <utility>
#include <vector>

namespace sandlot {

struct Point {
    double x, y;
};

// A picture, on which shapes are drawn in the environment's own units, with y upwards. A colour is 0xRRGGBB.
class Canvas {
public:
    // The built-in environments' colours.
    static constexpr uint32_t paper = SANDLOT_PAPER, ink = SANDLOT_INK, blue = SANDLOT_BLUE, orange = SANDLOT_ORANGE;

    // A blank picture, `width` pixels wide, of the rectangle between two corners.
    Canvas(int width, Point bottom_left, Point top_right) : plain(sandlot_blank(width, bottom_left.x, bottom_left.y, top_right.x, top_right.y)) {}
    Canvas(Canvas &&other) : plain(other.release()) {}
    ~Canvas() { std::free(plain.pixels); }

    // Fills the rectangle between two corners.
    void rectangle(Point from, Point to, uint32_t colour) { sandlot_rectangle(&plain, from.x, from.y, to.x, to.y, colour); }
    // Fills a circle.
    void disc(Point centre, double radius, uint32_t colour) { sandlot_disc(&plain, centre.x, centre.y, radius, colour); }
    // Draws a line with round ends.
    void line(Point from, Point to, double thickness, uint32_t colour) { sandlot_line(&plain, from.x, from.y, to.x, to.y, thickness, colour); }
    // Fills a polygon, whose corners are given in order around it.
    void polygon(const std::vector<Point> &corners, uint32_t colour) {
        sandlot_polygon(&plain, reinterpret_cast<const double (*)[2]>(corners.data()), corners.size(), colour);
    }
    // Red, green and blue bytes for each pixel, row by row from the top.
    std::span<uint8_t> pixels() { return {plain.pixels, 3 * plain.width * plain.height}; }

    // For the SDK: gives up the pixels.
    sandlot_canvas release() { return std::exchange(plain, {}); }

private:
    sandlot_canvas plain;
};

}  // namespace sandlot
