package sandlot

import (
	"image"
	"image/color"
	"math"
)

// The built-in environments' colours.
var (
	Paper  = color.RGBA{250, 248, 242, 255}
	Ink    = color.RGBA{60, 64, 72, 255}
	Blue   = color.RGBA{46, 110, 190, 255}
	Orange = color.RGBA{226, 128, 48, 255}
)

// A Canvas is an image on which shapes are drawn in the environment's own units, with y upwards.
type Canvas struct {
	*image.RGBA
	// left and top are the point at the top left, and scale is the pixels in one unit.
	left, top, scale float64
}

// NewCanvas makes a blank picture, width pixels wide, of the rectangle between two corners.
func NewCanvas(width int, left, bottom, right, top float64) Canvas {
	scale := float64(width) / (right - left)
	canvas := Canvas{image.NewRGBA(image.Rect(0, 0, width, int(math.Round((top-bottom)*scale)))), left, top, scale}
	canvas.fill(left, bottom, right, top, 1/scale, Paper, nil)
	return canvas
}

// Rectangle fills the rectangle between two corners.
func (canvas Canvas) Rectangle(x0, y0, x1, y1 float64, colour color.Color) {
	canvas.fill(x0, y0, x1, y1, 0, colour, nil)
}

// Disc fills a circle.
func (canvas Canvas) Disc(x, y, radius float64, colour color.Color) {
	canvas.Line(x, y, x, y, 2*radius, colour)
}

// Line draws a line with round ends.
func (canvas Canvas) Line(x0, y0, x1, y1, thickness float64, colour color.Color) {
	dx, dy := x1-x0, y1-y0
	canvas.fill(x0, y0, x1, y1, thickness/2, colour, func(x, y float64) bool {
		along := min(max(((x-x0)*dx+(y-y0)*dy)/max(dx*dx+dy*dy, 1e-12), 0), 1)
		return math.Hypot(x-x0-along*dx, y-y0-along*dy) <= thickness/2
	})
}

// Polygon fills a polygon, whose corners are given in order around it, each as x and y.
func (canvas Canvas) Polygon(corners [][2]float64, colour color.Color) {
	left, bottom, right, top := math.Inf(1), math.Inf(1), math.Inf(-1), math.Inf(-1)
	for _, corner := range corners {
		left, bottom, right, top = min(left, corner[0]), min(bottom, corner[1]), max(right, corner[0]), max(top, corner[1])
	}
	// A point is inside if a ray from it to the right crosses an odd number of sides.
	canvas.fill(left, bottom, right, top, 0, colour, func(x, y float64) (inside bool) {
		for index, a := range corners {
			b := corners[(index+1)%len(corners)]
			inside = inside != ((a[1] > y) != (b[1] > y) && x < a[0]+(y-a[1])/(b[1]-a[1])*(b[0]-a[0]))
		}
		return inside
	})
}

// fill colours the pixels within a margin of a rectangle. If there is a test, their centres must pass it.
func (canvas Canvas) fill(x0, y0, x1, y1, margin float64, colour color.Color, inside func(x, y float64) bool) {
	edge := func(distance float64) int { return int(min(max(math.Round(distance*canvas.scale), 0), math.MaxInt32)) }
	area := image.Rect(
		edge(min(x0, x1)-margin-canvas.left), edge(canvas.top-max(y0, y1)-margin),
		edge(max(x0, x1)+margin-canvas.left), edge(canvas.top-min(y0, y1)+margin),
	).Intersect(canvas.Rect)
	for row := area.Min.Y; row < area.Max.Y; row++ {
		for column := area.Min.X; column < area.Max.X; column++ {
			if inside == nil || inside(canvas.left+(float64(column)+0.5)/canvas.scale, canvas.top-(float64(row)+0.5)/canvas.scale) {
				canvas.Set(column, row, colour)
			}
		}
	}
}
