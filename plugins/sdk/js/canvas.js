// Draws an environment.

/**
 * @typedef {[number, number]} Point
 * @typedef {ArrayLike<number>} Colour Red, green and blue, from 0 to 255.
 * @typedef {{ width: number, height: number, data: ArrayLike<number> }} Bitmap
 *   `data` has the pixels row by row from the top, with three bytes for each, or with four as an `ImageData` has.
 * @typedef {Bitmap | Colour[][]} Picture A `Canvas` or another bitmap, or rows of pixels from the top.
 */

/** A picture, on which shapes are drawn in the environment's own units, with y upwards. */
export class Canvas {
  /** The built-in environments' colours. */
  static PAPER = [250, 248, 242];
  static INK = [60, 64, 72];
  static BLUE = [46, 110, 190];
  static ORANGE = [226, 128, 48];

  /** A blank picture, `width` pixels wide, of the rectangle between two corners.
   * @param {number} width @param {Point} bottomLeft @param {Point} topRight */
  constructor(width, [left, bottom], [right, top]) {
    this.left = left;
    this.top = top;
    this.scale = width / (right - left);
    this.width = width;
    this.height = Math.round((top - bottom) * this.scale);
    this.data = new Uint8Array(3 * width * this.height);
    this.data.set(Canvas.PAPER);
    for (let filled = 3; filled < this.data.length; filled *= 2) this.data.copyWithin(filled, 0, filled);
  }

  /** Fills the rectangle between two corners. @param {Point} from @param {Point} to @param {Colour} colour */
  rectangle(from, to, colour) {
    this.#fill(from, to, 0, colour, () => true);
  }

  /** Fills a circle. @param {Point} centre @param {number} radius @param {Colour} colour */
  disc(centre, radius, colour) {
    this.line(centre, centre, 2 * radius, colour);
  }

  /** Draws a line with round ends. @param {Point} from @param {Point} to @param {number} thickness @param {Colour} colour */
  line(from, to, thickness, colour) {
    const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
    this.#fill(from, to, thickness / 2, colour, (x, y) => {
      const along = Math.min(Math.max(((x - from[0]) * dx + (y - from[1]) * dy) / Math.max(dx * dx + dy * dy, 1e-12), 0), 1);
      return Math.hypot(x - from[0] - along * dx, y - from[1] - along * dy) <= thickness / 2;
    });
  }

  /** Fills a polygon, whose corners are given in order around it. @param {Point[]} corners @param {Colour} colour */
  polygon(corners, colour) {
    const [xs, ys] = [0, 1].map((axis) => corners.map((corner) => corner[axis]));
    // A point is inside if a ray from it to the right crosses an odd number of sides.
    this.#fill([Math.min(...xs), Math.min(...ys)], [Math.max(...xs), Math.max(...ys)], 0, colour, (x, y) => {
      const crossed = corners.filter((a, index) => {
        const b = corners[(index + 1) % corners.length];
        return a[1] > y !== b[1] > y && x < a[0] + ((y - a[1]) / (b[1] - a[1])) * (b[0] - a[0]);
      });
      return crossed.length % 2 === 1;
    });
  }

  /** Colours the pixels, within a margin of a rectangle, whose centres pass a test.
   * @param {Point} from @param {Point} to @param {number} margin @param {Colour} colour
   * @param {(x: number, y: number) => boolean} inside */
  #fill([x0, y0], [x1, y1], margin, colour, inside) {
    /** @param {number} distance @param {number} pixels */
    const edge = (distance, pixels) => Math.min(Math.max(Math.round(distance * this.scale), 0), pixels);
    const [left, right] = [Math.min(x0, x1) - margin, Math.max(x0, x1) + margin].map((x) => edge(x - this.left, this.width));
    const [top, bottom] = [Math.max(y0, y1) + margin, Math.min(y0, y1) - margin].map((y) => edge(this.top - y, this.height));
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const isInside = inside(this.left + (column + 0.5) / this.scale, this.top - (row + 0.5) / this.scale);
        if (isInside) this.data.set(colour, 3 * (row * this.width + column));
      }
    }
  }
}

/** A picture as the host takes it. @param {Picture} picture */
export function toImage(picture) {
  const { width, height, data } = Array.isArray(picture)
    ? { width: picture[0]?.length ?? 0, height: picture.length, data: picture.flat().flatMap((pixel) => Array.from(pixel)) }
    : (picture ?? {});
  const channels = data?.length / (width * height);
  if (channels !== 3 && channels !== 4) {
    throw new Error("`render` must return a Canvas, rows of [red, green, blue], or { width, height, data } with 3 or 4 bytes for each pixel");
  }
  const bytes = Uint8Array.from(data);
  if (!ArrayBuffer.isView(data) || !/^Uint8/.test(data.constructor.name)) {
    const wrong = Array.from(data).find((value) => !(value >= 0 && value <= 255));
    if (wrong !== undefined) throw new Error(`a pixel cannot hold ${wrong}: colours go from 0 to 255`);
  }
  return { width, height, pixels: channels === 3 ? bytes : bytes.filter((_, index) => index % 4 !== 3) };
}
