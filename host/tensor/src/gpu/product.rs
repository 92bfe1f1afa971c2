//! Dense layers, convolutions and their gradients, as dispatches of `product.wgsl`.

use super::fused::{binary, unary};
use super::launch::{Launch, Launcher, Shader, fill, page};
use super::threads::Threads;
use super::{GpuLimits, Tiles, Variants};
use crate::compile::{BufferId, Place};
use crate::op::{Axis, Epilogue, Product, Window};

/// The number of terms of a sum that a workgroup loads at a time. It must equal `DEPTH` in `product.wgsl`.
const DEPTH: usize = 16;
/// A bound on the loop iterations that a thread spends on one `DEPTH` of its sum.
const ITERATIONS_PER_DEPTH: usize = 56;
/// About how many workgroups a weight's gradient is split into, to occupy a large device.
const WEIGHT_WORKGROUPS: usize = 256;
/// About how many workgroups any other long product is split into, which is enough for 100 or more compute units.
const LAYER_WORKGROUPS: usize = 128;
/// The fewest terms in a part of a sum.
const MIN_PART: usize = 8 * DEPTH;
/// The fewest terms for which a layer's output or its input's gradient is split, at the cost of another dispatch.
const MIN_SPLIT: usize = 4 * MIN_PART;
/// Where a row's results must not depend on the number of rows, sums are split as they would be for this many.
const TYPICAL_ROWS: usize = 64;
/// The fewest threads in a workgroup, which fill a subgroup on every adapter.
const MIN_THREADS: usize = 64;
/// The most threads along one side of a tile. With more, its operands would not fit in 16 KiB of workgroup memory.
const MAX_SIDE: usize = 32;
/// A layer with fewer inputs or outputs than this stays in f32. Such layers gain nothing from f16, and they are the
/// ones that see the raw observations and make the network's outputs.
const MIN_HALF_SIDE: usize = 32;
/// A product with fewer operations than this is not tuned: it costs little more than its dispatch, whatever its tile.
const MIN_TUNED_WORK: usize = 1 << 28;

/// The shape of a workgroup of `tile_registers.wgsl`. Each pair counts down and then across the result.
#[derive(Clone, Copy)]
struct Tile {
    threads: [usize; 2],
    /// The number of 4 × 4 squares of the result that each thread computes.
    squares: [usize; 2],
}

/// The tiles that tuning chooses among. Products too small to tune use the first.
const TILES: [Tile; Tiles::COUNT] = [
    Tile { threads: [16, 16], squares: [1, 1] },
    Tile { threads: [8, 8], squares: [1, 1] },
    Tile { threads: [8, 8], squares: [2, 2] },
    Tile { threads: [16, 16], squares: [2, 2] },
];

impl Tile {
    /// Shrinks the tile to be no larger than a result of this size needs. If that leaves it few threads, it grows along
    /// the result's longer side.
    fn within(self, size: [usize; 2]) -> Self {
        let needed = size.map(|len| len.div_ceil(4).next_power_of_two());
        let threads = [0, 1].map(|i| needed[i].min(self.threads[i]));
        let threads = [0, 1].map(|i| (MIN_THREADS / threads[1 - i]).clamp(threads[i], MAX_SIDE).min(needed[i]));
        let squares = |i: usize| (needed[i].min(MAX_SIDE) / threads[i]).min(self.squares[i]);
        Self { threads, squares: [0, 1].map(squares) }
    }

    fn size(self) -> [usize; 2] {
        [0, 1].map(|i| 4 * self.threads[i] * self.squares[i])
    }
}

/// A product as `product.wgsl` sees it: for each of some pixels, a product of an `m` × `terms` matrix with a `terms` × `n`
/// matrix. A *block* takes `k` of one pixel's terms.
pub(super) struct Matrices {
    product: Product,
    window: Window,
    epilogue: Epilogue,
    rows: usize,
    m: usize,
    n: usize,
    terms: usize,
    pixels: usize,
    k: usize,
}

impl Matrices {
    /// Works out the matrices' sizes. How a long sum is split does not depend on the tile, so every tile gives the same
    /// bits. Unless the plan `pools_rows` it does not depend on the rows either, so that sharing environments among
    /// actors changes no bit.
    pub fn new(
        (product, window, epilogue): (Product, Window, Epilogue),
        rows: usize,
        pools_rows: bool,
        limits: GpuLimits,
    ) -> Self {
        let Window { inputs, outputs, kernel, stride, .. } = window;
        let reach = kernel[0].div_ceil(stride[0]) * kernel[1].div_ceil(stride[1]);
        let (m, n, terms, pixels) = match product {
            Product::Forward => (outputs, rows, window.taps() * inputs, window.result_pixels()),
            Product::Input => (inputs, rows, reach * outputs, window.image_pixels()),
            Product::Weight => (window.taps() * inputs, outputs, window.result_pixels() * rows, 1),
        };
        let [down, across] = TILES[0].size();
        let workgroups = |n: usize| pixels * m.div_ceil(down) * n.div_ceil(across);
        let wanted = match product {
            Product::Weight => WEIGHT_WORKGROUPS / workgroups(n),
            _ if terms < MIN_SPLIT => 1,
            _ => LAYER_WORKGROUPS.div_ceil(workgroups(if pools_rows { n } else { TYPICAL_ROWS })),
        };
        let parts = wanted.min(limits.page_bytes / 4 / (pixels * (m + 1) * n)).max(1);
        let k = terms.div_ceil(parts).max(MIN_PART).next_multiple_of(DEPTH).min(longest_sum(limits)).min(terms);
        Self { product, window, epilogue, rows, m, n, terms, pixels, k }
    }

    /// If the sums are computed in several parts, the axis along which those must be added.
    pub fn parts(&self) -> Option<Axis> {
        let has_bias = self.product == Product::Weight && self.epilogue == Epilogue::Bias;
        let inner = self.pixels * (self.m + usize::from(has_bias)) * self.n;
        (self.k < self.terms).then_some(Axis { outer: 1, len: self.terms.div_ceil(self.k), inner })
    }

    fn blocks(&self) -> usize {
        self.pixels * self.terms.div_ceil(self.k)
    }

    fn workgroups(&self, [down, across]: [usize; 2]) -> usize {
        self.blocks() * self.m.div_ceil(down) * self.n.div_ceil(across)
    }

    /// The launches of a layer's output or its input's gradient whose sums have these parts: one that writes the parts
    /// to `room`, and one that adds them up and applies the bias and the epilogue.
    pub fn in_parts(
        &self,
        launcher: &Launcher,
        args: &[BufferId],
        parts: Axis,
        [room, target]: [Place; 2],
    ) -> [Launch; 2] {
        let places = [("parts", room), ("third", launcher.places[args[args.len() - 1]]), ("target", target)];
        let numbers = [("count", parts.len), ("len", parts.inner), ("m", self.m), ("n", self.n)];
        let (finished, [third_index, bias]) = (finished(self.epilogue, "third"), third_operand(self.product, args));
        let texts = [("third_index", third_index), ("bias", bias), ("finished", &finished)];
        let template = include_str!("../../../../shaders/product_parts.wgsl");
        let total = Threads::new(template, parts.inner, &places, &numbers, &texts).looping(parts.len);
        [Self { epilogue: Epilogue::Nothing, ..*self }.launch(launcher, &args[..2], room), total.launch()]
    }

    pub fn launch(&self, launcher: &Launcher, args: &[BufferId], target: Place) -> Launch {
        let gpu = launcher.gpu;
        let half = is_rounded(self.window, gpu.variants);
        let [first, second, third] = [0, 1, args.len() - 1].map(|arg| launcher.places[args[arg]]);
        let common = self.common([first, second, third, target], half, args.len() == 3);
        let work = 2 * self.pixels * self.m * self.n * self.terms;
        let mut shaders = match (gpu.variants.cooperative.filter(|_| half), &gpu.tiles) {
            (Some(units), _) => vec![self.cooperative(units)],
            (None, Tiles::Fixed(index)) => vec![self.in_registers(TILES[index % TILES.len()])],
            (None, Tiles::Tuned(_)) if work < MIN_TUNED_WORK => vec![self.in_registers(TILES[0])],
            (None, Tiles::Tuned(_)) => TILES.map(|tile| self.in_registers(tile)).into(),
        };
        shaders.dedup();
        shaders.iter_mut().for_each(|shader| shader.source.insert_str(0, &common));
        Launch {
            shaders,
            arguments: [first, second, target, third].map(|place| place.offset).into(),
            work,
            ends: None,
            stages: Vec::new(),
        }
    }

    /// The part of the shader's source that is the same for every tile. `places` holds the three operands and then the
    /// result.
    fn common(&self, places: [Place; 4], half: bool, has_third: bool) -> String {
        let template = include_str!("../../../../shaders/product.wgsl").to_owned()
            + match self.product {
                Product::Forward => include_str!("../../../../shaders/product_forward.wgsl"),
                Product::Input => include_str!("../../../../shaders/product_input.wgsl"),
                Product::Weight => include_str!("../../../../shaders/product_weight.wgsl"),
            };
        let (window, forward) = (self.window, self.product == Product::Forward);
        // A loss is a mean over the rows, so its gradients shrink with their number. Scaling undoes that, to keep them
        // in f16's range.
        let scale = if half && !forward { self.rows.next_power_of_two() } else { 1 };
        let numbers = [("inputs", window.inputs), ("outputs", window.outputs), ("rows", self.rows), ("scale", scale)];
        let [first, second, third, target] = places.map(page);
        let texts = [
            ("stored", if half { "f16" } else { "f32" }),
            ("half", &half.to_string()),
            ("image", &pair(window.image)),
            ("result", &pair(window.result())),
            ("kernel", &pair(window.kernel)),
            ("stride", &pair(window.stride)),
            ("padding", &pair(window.padding)),
            ("first", &first),
            ("second", &second),
            ("third", &third),
            ("target", &target),
            ("bias", if forward && has_third { "third(m)" } else { "0.0" }),
            ("with_bias", &(self.epilogue == Epilogue::Bias).to_string()),
            ("finished", &finished(self.epilogue, "third(at)")),
        ];
        self.fill(&template, &numbers, &texts)
    }

    fn in_registers(&self, tile: Tile) -> Shader {
        let tile = tile.within([self.m, self.n]);
        let ([down, across], squares) = (tile.threads, pair(tile.squares));
        let numbers = [("down", down), ("across", across), ("threads", MIN_THREADS.max(down * across))];
        let source =
            self.fill(include_str!("../../../../shaders/tile_registers.wgsl"), &numbers, &[("squares", &squares)]);
        Shader { source, workgroups: self.workgroups(tile.size()) }
    }

    fn cooperative(&self, [side, subgroup]: [usize; 2]) -> Shader {
        let (numbers, matrix) = ([("side", side), ("subgroup", subgroup)], format!("coop_mat{side}x{side}"));
        let source =
            self.fill(include_str!("../../../../shaders/tile_cooperative.wgsl"), &numbers, &[("matrix", &matrix)]);
        Shader { source, workgroups: self.workgroups([4 * side; 2]) }
    }

    fn fill(&self, template: &str, numbers: &[(&str, usize)], texts: &[(&str, &str)]) -> String {
        let Self { m, n, k, terms, pixels, .. } = *self;
        let sizes = [("m", m), ("n", n), ("k", k), ("terms", terms), ("pixels", pixels), ("blocks", self.blocks())];
        fill(template, &[&sizes, numbers].concat(), texts)
    }
}

/// Whether the operands of a layer's products are rounded to f16.
pub(super) fn is_rounded(window: Window, variants: Variants) -> bool {
    variants.half && (window.taps() * window.inputs).min(window.outputs) >= MIN_HALF_SIDE
}

/// The WGSL that applies an epilogue to the value `total`. `third` is the WGSL of the activation's output.
pub(super) fn finished(epilogue: Epilogue, third: &str) -> String {
    match epilogue {
        Epilogue::Nothing | Epilogue::Bias => "total".into(),
        Epilogue::Apply(function) => unary(function, "total"),
        Epilogue::Slope(function) => binary(function, "total", third),
    }
}

/// For a kernel that finishes feature `m` at the index `at`: the WGSL of the index at which it reads the step's last
/// operand into `third`, and the WGSL of the bias. That operand is a bias in a layer's output, and an activation's
/// output in a gradient.
pub(super) fn third_operand(product: Product, args: &[BufferId]) -> [&'static str; 2] {
    match (args.len(), product) {
        (3, Product::Forward) => ["m", "third"],
        (3, _) => ["at", "0.0"],
        _ => ["m", "0.0"],
    }
}

/// The WGSL of the two entries of a vector.
pub(super) fn pair([a, b]: [usize; 2]) -> String {
    format!("{a}u, {b}u")
}

/// The most terms that one thread can sum within the limit on loop iterations.
fn longest_sum(limits: GpuLimits) -> usize {
    (limits.iterations / ITERATIONS_PER_DEPTH).max(1) * DEPTH
}

#[cfg(test)]
mod tests {
    use wgpu::naga::front::wgsl;
    use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};

    use super::super::pipelines::prelude;
    use super::*;

    /// Few adapters have matrix units, so the other tests may never compile this shader.
    #[test]
    fn the_shader_for_matrix_units_is_valid() {
        let limits =
            GpuLimits { page_bytes: 1 << 20, pages: 1, workgroups: 65_535, iterations: 60_000, workgroup_words: 4096 };
        for product in [Product::Forward, Product::Input, Product::Weight] {
            for units in [[8, 8], [16, 32]] {
                let matrices = Matrices::new((product, Window::dense(1, 64, 48), Epilogue::Nothing), 100, true, limits);
                let source =
                    prelude(Variants { subgroups: true, half: true, cooperative: Some(units), fusion: false }, 1, true)
                        + &matrices.common([Place::default(); 4], true, false)
                        + &matrices.cooperative(units).source;
                let module = wgsl::parse_str(&source).unwrap();
                let checked = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
                assert_eq!(checked.err().map(|error| error.emit_to_string(&source)), None);
            }
        }
    }
}
