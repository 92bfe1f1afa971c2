"""Draws an environment."""

import bisect
import math
from collections.abc import Sequence

from .options import Error

Colour = tuple[int, int, int]
"""Red, green and blue, each from 0 to 255."""
Point = Sequence[float]


class Canvas:
    """A picture, on which shapes are drawn in the environment's own units, with y upwards."""

    PAPER: Colour = (250, 248, 242)
    """The background."""
    INK: Colour = (60, 64, 72)
    """The colour of the ground, and of whatever else stands still."""
    BLUE: Colour = (46, 110, 190)
    """The colour of what the agent moves."""
    ORANGE: Colour = (226, 128, 48)
    """The colour of what the agent must watch, such as a pole or a goal."""

    def __init__(self, width: int, bottom_left: Point, top_right: Point) -> None:
        """A blank picture, `width` pixels wide, of the rectangle between two corners."""
        (left, bottom), (right, top) = bottom_left, top_right
        if width < 1 or left >= right or bottom >= top:
            raise ValueError("write Canvas(pixels, (left, bottom), (right, top)), with left < right and bottom < top")
        self._left, self._top, self._scale = left, top, width / (right - left)
        self.width, self.height = width, nearest((top - bottom) * self._scale)
        self.pixels = bytearray(bytes(self.PAPER) * (self.width * self.height))
        """Red, green and blue bytes for each pixel, row after row from the top."""

    def pixel(self, column: int, row: int) -> Colour:
        """The colour of a pixel. Rows count from the top."""
        start = 3 * (range(self.height)[row] * self.width + range(self.width)[column])
        red, green, blue = self.pixels[start : start + 3]
        return red, green, blue

    def rectangle(self, corner: Point, opposite: Point, colour: Colour) -> None:
        """Fills the rectangle between two corners."""
        columns, rows = self._covered(corner, opposite, 0)
        for row in rows:
            self._paint(row, columns, colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        """Fills a circle."""
        self.line(centre, centre, 2 * radius, colour)

    def line(self, start: Point, end: Point, thickness: float, colour: Colour) -> None:
        """Draws a line with round ends."""
        dx, dy = end[0] - start[0], end[1] - start[1]

        def is_inside(column: int, row: int) -> bool:
            x = self._left + (column + 0.5) / self._scale - start[0]
            y = self._top - (row + 0.5) / self._scale - start[1]
            along = min(max((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-12), 0), 1)
            return math.hypot(x - along * dx, y - along * dy) <= thickness / 2

        columns, rows = self._covered(start, end, thickness / 2)
        for row in rows:
            # The shape is convex, so only the two ends of each row need finding.
            first = next((column for column in columns if is_inside(column, row)), None)
            if first is not None:
                last = next(column for column in reversed(columns) if is_inside(column, row))
                self._paint(row, range(first, last + 1), colour)

    def polygon(self, corners: Sequence[Point], colour: Colour) -> None:
        """Fills a polygon, whose corners are given in order around it."""
        low, high = ([pick((own[axis] for own in corners), default=0) for axis in (0, 1)] for pick in (min, max))
        columns, rows = self._covered(low, high, 0)
        sides = list(zip(corners, [*corners[1:], *corners[:1]], strict=True))
        xs = [self._left + (column + 0.5) / self._scale for column in columns]
        for row in rows:
            y = self._top - (row + 0.5) / self._scale
            crossings = (
                a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0]) for a, b in sides if (a[1] > y) != (b[1] > y)
            )
            edges = sorted(bisect.bisect_left(xs, x) for x in crossings)
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                self._paint(row, columns[start:end], colour)

    def _covered(self, one: Point, other: Point, margin: float) -> tuple[range, range]:
        """The columns and the rows of the pixels that lie within a margin of a rectangle."""

        def span(a: float, b: float, size: int) -> range:
            low, high = min(a, b) - margin * self._scale, max(a, b) + margin * self._scale
            return range(*(nearest(min(max(edge, 0), size)) for edge in (low, high)))

        xs = [(point[0] - self._left) * self._scale for point in (one, other)]
        ys = [(self._top - point[1]) * self._scale for point in (one, other)]
        return span(xs[0], xs[1], self.width), span(ys[0], ys[1], self.height)

    def _paint(self, row: int, columns: range, colour: Colour) -> None:
        if len(colour) != 3:
            raise ValueError(f"a colour is (red, green, blue), so it cannot be {colour!r}")
        start = 3 * (row * self.width + columns.start)
        self.pixels[start : start + 3 * len(columns)] = bytes(colour) * len(columns)


Picture = Canvas | Sequence[Sequence[Sequence[int]]]
"""A `Canvas`, or rows of pixels from the top, each red, green and blue from 0 to 255."""


def nearest(x: float) -> int:
    """Rounds a half up, where `round` would go to the even number."""
    return math.floor(x + 0.5)


def as_image(picture: Picture) -> tuple[int, int, bytes]:
    """The width, the height and the bytes of what `render` has returned."""
    if isinstance(picture, Canvas):
        return picture.width, picture.height, bytes(picture.pixels)
    wanted = "`render` must return a Canvas, or equally long rows of pixels, each three integers from 0 to 255"
    try:
        width, pixels = len(picture[0]), bytes(value for row in picture for pixel in row for value in pixel)
    except (TypeError, ValueError, IndexError) as error:
        raise Error(f"{wanted}: {error}") from None
    if len(pixels) != 3 * width * len(picture):
        raise Error(wanted)
    return width, len(picture), pixels
