// Draws shapes on a picture.

#include <math.h>

#include "columns.h"

enum { MAX_SIDE = 4096 };

static void paint(sandlot_canvas *canvas, size_t pixel, uint32_t colour) {
    for (size_t channel = 0; channel < 3; channel++) canvas->pixels[3 * pixel + channel] = (uint8_t)(colour >> (16 - 8 * channel));
}

sandlot_canvas sandlot_blank(uint32_t width, double left, double bottom, double right, double top) {
    double scale = width / (right - left), height = round((top - bottom) * scale);
    if (!(width >= 1 && width <= MAX_SIDE && height >= 1 && height <= MAX_SIDE)) {
        sandlot_fail("a picture cannot have %u x %g pixels: each side needs 1 to %d", width, height, MAX_SIDE);
    }
    sandlot_canvas canvas = {width, (uint32_t)height, sandlot_zeros(width * (size_t)height, 3), left, top, scale};
    for (size_t pixel = 0; pixel < canvas.width * canvas.height; pixel++) paint(&canvas, pixel, SANDLOT_PAPER);
    return canvas;
}

// The boundary between pixels that is nearest to a distance from the picture's edge.
static size_t boundary(const sandlot_canvas *canvas, double distance, uint32_t pixels) {
    return (size_t)fmin(fmax(round(distance * canvas->scale), 0), pixels);
}

// The points of a shape: the ends of a line, or the corners of a rectangle or a polygon.
typedef struct {
    const double (*points)[2];
    size_t count;
    double radius;
} shape;

// Colours the pixels, within the shape's radius of the rectangle around its points, whose centres pass a test if there is one.
static void fill(sandlot_canvas *canvas, shape own, bool (*is_inside)(shape own, double x, double y), uint32_t colour) {
    double low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
    for (size_t index = 0; index < own.count; index++) {
        for (size_t axis = 0; axis < 2; axis++) {
            low[axis] = fmin(low[axis], own.points[index][axis] - own.radius);
            high[axis] = fmax(high[axis], own.points[index][axis] + own.radius);
        }
    }
    size_t left = boundary(canvas, low[0] - canvas->left, canvas->width), right = boundary(canvas, high[0] - canvas->left, canvas->width);
    size_t top = boundary(canvas, canvas->top - high[1], canvas->height), bottom = boundary(canvas, canvas->top - low[1], canvas->height);
    for (size_t row = top; row < bottom; row++) {
        for (size_t column = left; column < right; column++) {
            double x = canvas->left + (column + 0.5) / canvas->scale, y = canvas->top - (row + 0.5) / canvas->scale;
            if (!is_inside || is_inside(own, x, y)) paint(canvas, row * canvas->width + column, colour);
        }
    }
}

static bool is_near_line(shape line, double x, double y) {
    const double *from = line.points[0], dx = line.points[1][0] - from[0], dy = line.points[1][1] - from[1];
    double along = fmin(fmax(((x - from[0]) * dx + (y - from[1]) * dy) / fmax(dx * dx + dy * dy, 1e-12), 0), 1);
    return hypot(x - from[0] - along * dx, y - from[1] - along * dy) <= line.radius;
}

// A point is inside if a ray from it to the right crosses an odd number of sides.
static bool is_in_polygon(shape polygon, double x, double y) {
    bool inside = false;
    for (size_t index = 0; index < polygon.count; index++) {
        const double *a = polygon.points[index], *b = polygon.points[(index + 1) % polygon.count];
        inside ^= (a[1] > y) != (b[1] > y) && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0]);
    }
    return inside;
}

void sandlot_rectangle(sandlot_canvas *canvas, double x0, double y0, double x1, double y1, uint32_t colour) {
    fill(canvas, (shape){(const double[][2]){{x0, y0}, {x1, y1}}, 2, 0}, NULL, colour);
}

void sandlot_disc(sandlot_canvas *canvas, double x, double y, double radius, uint32_t colour) { sandlot_line(canvas, x, y, x, y, 2 * radius, colour); }

void sandlot_line(sandlot_canvas *canvas, double x0, double y0, double x1, double y1, double thickness, uint32_t colour) {
    fill(canvas, (shape){(const double[][2]){{x0, y0}, {x1, y1}}, 2, thickness / 2}, is_near_line, colour);
}

void sandlot_polygon(sandlot_canvas *canvas, const double (*corners)[2], size_t count, uint32_t colour) {
    fill(canvas, (shape){corners, count, 0}, is_in_polygon, colour);
}
