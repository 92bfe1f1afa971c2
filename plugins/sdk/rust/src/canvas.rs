//! Draws an environment.

/// Red, green and blue.
pub type Colour = [u8; 3];

/// A picture, on which shapes are drawn in the environment's own units, with y upwards.
#[derive(Debug, Clone)]
pub struct Canvas {
    pub(crate) size: [u32; 2],
    pub(crate) pixels: Vec<Colour>,
    /// The point at the top left, and the pixels in one unit.
    corner: [f64; 2],
    scale: f64,
}

impl Canvas {
    /// The background.
    pub const PAPER: Colour = [250, 248, 242];
    /// The colour of the ground, and of whatever else stands still.
    pub const INK: Colour = [60, 64, 72];
    /// The colour of what the agent moves.
    pub const BLUE: Colour = [46, 110, 190];
    /// The colour of what the agent must watch, such as a pole or a goal.
    pub const ORANGE: Colour = [226, 128, 48];

    /// A blank picture, `width` pixels wide, of the rectangle between two corners.
    pub fn new(width: u32, [left, bottom]: [f64; 2], [right, top]: [f64; 2]) -> Self {
        let scale = f64::from(width) / (right - left);
        let height = ((top - bottom) * scale).round() as u32;
        Self { size: [width, height], pixels: vec![Self::PAPER; (width * height) as usize], corner: [left, top], scale }
    }

    /// The picture's width and height, in pixels.
    pub fn size(&self) -> [u32; 2] {
        self.size
    }

    /// The colour of a pixel. Rows count from the top.
    #[track_caller]
    pub fn pixel(&self, column: u32, row: u32) -> Colour {
        assert!(column < self.size[0] && row < self.size[1], "the picture has only {:?} pixels", self.size);
        self.pixels[(row * self.size[0] + column) as usize]
    }

    /// Fills the rectangle between two corners.
    pub fn rectangle(&mut self, from: [f64; 2], to: [f64; 2], colour: Colour) {
        self.fill(from, to, 0.0, colour, |_| true);
    }

    /// Fills a circle.
    pub fn disc(&mut self, centre: [f64; 2], radius: f64, colour: Colour) {
        self.line(centre, centre, 2.0 * radius, colour);
    }

    /// Draws a line with round ends.
    pub fn line(&mut self, from: [f64; 2], to: [f64; 2], thickness: f64, colour: Colour) {
        let [dx, dy] = [to[0] - from[0], to[1] - from[1]];
        self.fill(from, to, thickness / 2.0, colour, |[x, y]| {
            let along = (((x - from[0]) * dx + (y - from[1]) * dy) / (dx * dx + dy * dy).max(1e-12)).clamp(0.0, 1.0);
            (x - from[0] - along * dx).hypot(y - from[1] - along * dy) <= thickness / 2.0
        });
    }

    /// Fills a polygon, whose corners are given in order around it.
    pub fn polygon(&mut self, corners: &[[f64; 2]], colour: Colour) {
        let [from, to] = [f64::min, f64::max]
            .map(|pick| [0, 1].map(|axis| corners.iter().map(|corner| corner[axis]).reduce(pick).unwrap_or(0.0)));
        self.fill(from, to, 0.0, colour, |[x, y]| {
            let sides = corners.iter().zip(corners.iter().cycle().skip(1));
            let crossed = sides
                .filter(|(a, b)| (a[1] > y) != (b[1] > y) && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0]));
            crossed.count() % 2 == 1
        });
    }

    /// Colours the pixels, within a margin of a rectangle, whose centres pass a test.
    fn fill(&mut self, from: [f64; 2], to: [f64; 2], margin: f64, colour: Colour, inside: impl Fn([f64; 2]) -> bool) {
        let [columns, rows] = [(0, self.scale), (1, -self.scale)].map(|(axis, scale)| {
            let [a, b] = [from, to].map(|point| (point[axis] - self.corner[axis]) * scale);
            (a.min(b) - margin * self.scale).round() as u32
                ..((a.max(b) + margin * self.scale).round() as u32).min(self.size[axis])
        });
        for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
            if inside([
                self.corner[0] + (f64::from(column) + 0.5) / self.scale,
                self.corner[1] - (f64::from(row) + 0.5) / self.scale,
            ]) {
                self.pixels[(row * self.size[0] + column) as usize] = colour;
            }
        }
    }
}
