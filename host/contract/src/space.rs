//! The parts of observations and actions, and the check of values against them.

use std::fmt;

use sandlot_tensor::Dtype;
use serde::Deserialize;

use crate::ensure;
use crate::options::check_names;

/// The most numbers or choices in a part. Programs hold whole numbers as `f32`, which is exact up to this.
const MAX_WIDTH: usize = 1 << 24;
const MAX_AXES: usize = 6;
/// A board that is smaller than this gains nothing from convolutions.
const MIN_IMAGE_SIDE: usize = 4;

/// The values that one part of an observation or an action can take.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Space {
    /// An array of numbers.
    Box {
        /// The type of each number.
        #[serde(with = "DtypeName")]
        dtype: Dtype,
        /// The array's shape.
        shape: Vec<usize>,
        /// One lower bound for all values, or one for each. `None` is no bound.
        low: Vec<Option<f64>>,
        /// One upper bound for all values, or one for each. `None` is no bound.
        high: Vec<Option<f64>>,
    },
    /// One choice, as a number from 0.
    Discrete {
        /// The number of values to choose from.
        n: usize,
    },
    /// Several independent choices.
    MultiDiscrete {
        /// For each choice, the number of values to choose from.
        sizes: Vec<usize>,
    },
    /// Several switches, each 0 or 1.
    MultiBinary {
        /// The number of switches.
        n: usize,
    },
}

#[derive(Deserialize)]
#[serde(remote = "Dtype", rename_all = "lowercase")]
enum DtypeName {
    F32,
    I32,
    U8,
}

impl Space {
    /// The shape of one value.
    pub fn dims(&self) -> Vec<usize> {
        match self {
            Self::Box { shape, .. } => shape.clone(),
            Self::Discrete { .. } => Vec::new(),
            Self::MultiDiscrete { sizes } => vec![sizes.len()],
            Self::MultiBinary { n } => vec![*n],
        }
    }

    /// The type in which a value's numbers are stored. Choices and switches are `i32`.
    pub fn dtype(&self) -> Dtype {
        if let Self::Box { dtype, .. } = self { *dtype } else { Dtype::I32 }
    }

    /// Whether the space is an array of numbers, rather than choices or switches.
    pub fn is_box(&self) -> bool {
        matches!(self, Self::Box { .. })
    }

    /// The shorter side, if it is a box of `[height, width, channels]` that is large enough for convolutions.
    pub fn image_side(&self) -> Option<usize> {
        let [height, width, _] = self.dims()[..] else { return None };
        Some(height.min(width)).filter(|&side| side >= MIN_IMAGE_SIDE)
    }

    /// The least and the greatest that each number may be.
    pub fn bounds(&self) -> Vec<(f64, f64)> {
        let below = |n: usize| (0.0, n as f64 - 1.0);
        match self {
            Self::Box { dtype, shape, low, high } => {
                let (least, most) = match dtype {
                    Dtype::F32 => (f64::NEG_INFINITY, f64::INFINITY),
                    Dtype::I32 => (-(MAX_WIDTH as f64), MAX_WIDTH as f64),
                    Dtype::U8 => (0.0, 255.0),
                };
                let round =
                    |bound: Option<f64>, none| bound.map_or(none, |bound| f64::from(bound as f32).clamp(least, most));
                let pairs = low.iter().cycle().zip(high.iter().cycle()).take(shape.iter().product());
                pairs.map(|(&low, &high)| (round(low, least), round(high, most))).collect()
            }
            Self::Discrete { n } => vec![below(*n)],
            Self::MultiDiscrete { sizes } => sizes.iter().copied().map(below).collect(),
            Self::MultiBinary { n } => vec![below(2); *n],
        }
    }

    /// For each choice in the space, the number of values to choose from. It is empty for boxes and switches.
    pub fn groups(&self) -> &[usize] {
        match self {
            Self::Discrete { n } => std::slice::from_ref(n),
            Self::MultiDiscrete { sizes } => sizes,
            _ => &[],
        }
    }

    /// What an algorithm must be able to do, to act in this space.
    pub(crate) fn ability(&self) -> &'static str {
        match self {
            Self::Box { dtype: Dtype::F32, .. } => "continuous",
            Self::Box { .. } => "integer-box",
            Self::Discrete { .. } => "discrete",
            Self::MultiDiscrete { .. } => "multi-discrete",
            Self::MultiBinary { .. } => "multi-binary",
        }
    }

    fn check(&self) -> Result<(), String> {
        let dims = self.dims();
        let width = dims.iter().fold(1, |product: usize, &dim| product.saturating_mul(dim));
        let choices = self.groups().iter().fold(0, |sum: usize, &size| sum.saturating_add(size));
        ensure!(width > 0 && !self.groups().contains(&0), "is empty");
        ensure!(
            width.max(choices) <= MAX_WIDTH && dims.len() <= MAX_AXES,
            "has more than {MAX_WIDTH} values or {MAX_AXES} axes"
        );
        if let Self::Box { low, high, .. } = self {
            ensure!(
                [low, high].iter().all(|bounds| [1, width].contains(&bounds.len())),
                "needs 1 or {width} of each bound"
            );
            ensure!(self.bounds().iter().all(|(low, high)| low <= high), "has a lower bound above its upper one");
        }
        Ok(())
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Box { dtype, shape, low, high } => {
                let shown = if low.len().max(high.len()) == 1 { 1 } else { 8 };
                let bounds = self.bounds();
                let ranges: Vec<_> =
                    bounds.iter().take(shown).map(|&(low, high)| format!("{}..{}", low as f32, high as f32)).collect();
                let more = if shown > 1 && bounds.len() > shown { ", ..." } else { "" };
                write!(f, "box {shape:?} of {}: {}{more}", format!("{dtype:?}").to_lowercase(), ranges.join(", "))
            }
            Self::Discrete { n } => write!(f, "discrete, {n} choices"),
            Self::MultiDiscrete { sizes } => write!(f, "multi-discrete {sizes:?}"),
            Self::MultiBinary { n } => write!(f, "multi-binary, {n} switches"),
        }
    }
}

/// A named part of an observation or an action.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Part {
    /// The part's name, as in the column `obs.NAME`.
    pub name: String,
    /// The values that the part can take.
    pub space: Space,
    /// For an action: whether each observation comes with a mask for it.
    #[serde(default)]
    pub masked: bool,
    /// For an observation: whether it is hidden from whatever chooses actions.
    #[serde(default)]
    pub critic_only: bool,
    /// For a box that is observed: a name for each entry of its last axis.
    #[serde(default)]
    pub features: Vec<String>,
    /// The [`Space::bounds`] that values are checked against. It is empty for an observed box, which may leave its
    /// bounds.
    #[serde(skip)]
    limits: Vec<(f64, f64)>,
}

impl Part {
    /// Checks a part that has been read, and fills in its `limits`. `what` is `"observation"` or `"action"`.
    pub(crate) fn settle(&mut self, what: &str) -> Result<(), String> {
        let Self { name, space, masked, limits, features, .. } = self;
        space.check().map_err(|problem| format!("the {what} `{name}` {problem}"))?;
        let boxed = matches!(space, Space::Box { .. });
        ensure!(!*masked || what == "action" && !boxed, "the {what} `{name}` cannot have a mask");
        check_names("feature", features.iter())?;
        let fits =
            what == "observation" && boxed && matches!(space.dims()[..], [last] | [_, last] if last == features.len());
        ensure!(features.is_empty() || fits, "the {what} `{name}` has no axis for its {} features", features.len());
        if what == "action" || !boxed {
            *limits = space.bounds();
        }
        Ok(())
    }

    /// Whether the part is a set of candidates, which is a box with a row of named features for each.
    pub fn is_candidates(&self) -> bool {
        !self.features.is_empty() && self.space.dims().len() == 2
    }

    /// The least and the greatest value allowed, for all entries alike or for each. It is empty for an observed box.
    pub fn limits(&self) -> &[(f64, f64)] {
        &self.limits
    }

    /// How many numbers one value of the part has.
    pub fn width(&self) -> usize {
        match &self.space {
            Space::Box { shape, .. } => shape.iter().product(),
            Space::Discrete { .. } => 1,
            Space::MultiDiscrete { sizes } => sizes.len(),
            Space::MultiBinary { n } => *n,
        }
    }

    /// The bytes in one value.
    pub fn row_bytes(&self) -> usize {
        self.width() * self.space.dtype().bytes()
    }

    /// The number of bytes in one row of the part's mask.
    pub fn mask_width(&self) -> usize {
        self.space.groups().iter().sum::<usize>().max(self.width())
    }

    /// Decodes the numbers in some rows of the part's column.
    pub fn numbers<'a>(&self, rows: &'a [u8]) -> impl Iterator<Item = f64> + use<'a> {
        let dtype = self.space.dtype();
        rows.chunks_exact(dtype.bytes()).map(move |bytes| match (dtype, bytes) {
            (Dtype::F32, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
            (Dtype::I32, &[a, b, c, d]) => i32::from_le_bytes([a, b, c, d]).into(),
            _ => bytes[0].into(),
        })
    }

    /// Encodes numbers as rows of the part's column.
    pub fn bytes(&self, numbers: &[f64]) -> Vec<u8> {
        match self.space.dtype() {
            Dtype::F32 => numbers.iter().flat_map(|&x| (x as f32).to_le_bytes()).collect(),
            Dtype::I32 => numbers.iter().flat_map(|&x| (x as i32).to_le_bytes()).collect(),
            Dtype::U8 => numbers.iter().map(|&x| x as u8).collect(),
        }
    }

    /// The first row that is not finite, or not within the space, and what is wrong with it.
    pub fn first_fault(&self, rows: &[u8]) -> Option<(usize, String)> {
        if self.are_all_within(rows) {
            return None;
        }
        let mut numbers = self.numbers(rows).enumerate();
        let (index, value) = match self.space.dtype() {
            _ if !self.limits.is_empty() => {
                let mut limits = self.limits.iter().cycle();
                numbers
                    .find(|(_, x)| limits.next().is_some_and(|(low, high)| !(x.is_finite() && low <= x && x <= high)))?
            }
            Dtype::F32 => numbers.find(|(_, x)| !x.is_finite())?,
            _ => return None,
        };
        let (row, entry) = (index / self.width(), index % self.width());
        let place = if self.width() > 1 { format!(" at entry {entry}") } else { String::new() };
        let range = self.limits.get(entry).filter(|_| value.is_finite());
        let range = range.map(|&(low, high)| format!(", outside {}..{}", low as f32, high as f32)).unwrap_or_default();
        Some((row, format!("is {}{place}{range}", value as f32)))
    }

    /// True if a quick look shows that no row has a fault. Its loops never stop early, so that they can be vectorised.
    fn are_all_within(&self, rows: &[u8]) -> bool {
        let words = rows.as_chunks().0.iter();
        match (self.space.dtype(), &self.limits[..]) {
            (Dtype::F32, []) => all_finite(rows),
            (_, []) => true,
            (Dtype::F32, &[(low, high)]) => {
                let range = (low as f32).max(f32::MIN)..=(high as f32).min(f32::MAX);
                words.fold(true, |all, &word| all & range.contains(&f32::from_le_bytes(word)))
            }
            (Dtype::I32, &[(low, high)]) => {
                let range = low.ceil() as i32..=high.floor() as i32;
                words.fold(true, |all, &word| all & range.contains(&i32::from_le_bytes(word)))
            }
            _ => false,
        }
    }

    /// The first row of actions that is outside the space or that its mask forbids, and what is wrong with it. `masks`
    /// is empty if the part has no mask.
    pub fn first_misstep(&self, rows: &[u8], masks: &[u8]) -> Option<(usize, String)> {
        self.first_fault(rows).or_else(|| Some((self.first_forbidden(rows, masks)?, "is masked".into())))
    }

    /// Whether one row of the part's mask leaves some choice of the action with no value to choose.
    pub fn allows_nothing(&self, mut mask: &[u8]) -> bool {
        self.space.groups().iter().any(|&size| mask.split_off(..size).is_none_or(|group| !group.contains(&1)))
    }

    fn first_forbidden(&self, rows: &[u8], masks: &[u8]) -> Option<usize> {
        if masks.is_empty() {
            return None;
        }
        rows.chunks_exact(self.row_bytes()).zip(masks.chunks_exact(self.mask_width())).position(|(row, mask)| {
            let (groups, mut end) = (self.space.groups(), 0);
            self.numbers(row).enumerate().any(|(entry, value)| match groups.get(entry) {
                Some(size) => {
                    end += size;
                    mask.get(end - size + value as usize) != Some(&1)
                }
                None => value != 0.0 && mask[entry] == 0,
            })
        })
    }
}

/// Whether all the `f32`s in these bytes are finite. The loop never stops early, so that it can be vectorised.
pub(crate) fn all_finite(floats: &[u8]) -> bool {
    floats.as_chunks().0.iter().fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite())
}
