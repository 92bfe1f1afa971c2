//! The columns of a data set, and how a file lays each of them out.

use sandlot_contract::{Part, Spec};
use sandlot_tensor::Dtype;
use serde::Deserialize;
use serde_json::Value;

pub(super) const OBSERVATIONS: &str = "observations";
pub(super) const ACTIONS: &str = "actions";
pub(super) const MASKS: &str = "action_masks";

/// A column of a data set. A number is the position of a part in the spec.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Observation(usize),
    Next(usize),
    Action(usize),
    Mask(usize),
    NextMask(usize),
    Reward,
    Terminated,
    Truncated,
}

/// How a Python environment lays a part out, where that differs from Sandlot's way. A file has the environment's layout.
#[derive(Default, Deserialize)]
struct Source {
    shape: Vec<usize>,
    /// For each of Sandlot's axes, the environment's axis that it is.
    axes: Option<Vec<usize>>,
    /// For each entry, the environment's number for choice 0.
    #[serde(default)]
    offset: Vec<f64>,
}

/// A field with all that is needed to read or to write it.
pub(super) struct Form {
    pub field: Field,
    /// The keys that a file may have it under. The first is the one that is written.
    pub keys: Vec<String>,
    pub is_required: bool,
    /// Its type in memory, which is that of the learner's column.
    pub dtype: Dtype,
    /// The shape of one row in a file.
    pub dims: Vec<usize>,
    /// For each entry of a row in a file, its position in a row in memory.
    pub places: Vec<usize>,
    /// For each entry of a row in a file, what is subtracted from it.
    pub offsets: Vec<f64>,
    /// For each entry of a row in memory, the least and the greatest that it may be.
    pub bounds: Vec<(f64, f64)>,
}

impl Form {
    fn new(field: Field, keys: &[&str], dtype: Dtype, dims: Vec<usize>) -> Self {
        let width = dims.iter().product();
        let bounds = match (field, dtype) {
            (Field::Observation(_) | Field::Next(_), Dtype::U8) => (0.0, 255.0),
            (_, Dtype::U8) => (0.0, 1.0),
            (_, Dtype::I32) => (i32::MIN.into(), i32::MAX.into()),
            (_, Dtype::F32) => (f32::MIN.into(), f32::MAX.into()),
        };
        Self {
            field,
            keys: keys.iter().map(ToString::to_string).collect(),
            is_required: !matches!(field, Field::Next(_) | Field::Mask(_) | Field::NextMask(_)),
            dtype,
            dims,
            places: (0..width).collect(),
            offsets: vec![0.0; width],
            bounds: vec![bounds; width],
        }
    }

    /// Puts the field under `KEY/PART`, or under `KEY` alone if there are no other `parts`.
    fn of_part(mut self, part: &Part, parts: usize) -> Self {
        let key = self.keys.remove(0);
        self.keys.extend((parts == 1).then(|| key.clone()));
        self.keys.extend(["/", "."].map(|joint| format!("{key}{joint}{}", part.name)));
        self
    }

    /// Takes the layout and the numbering that the part's entry in a spec says the environment has.
    fn laid_out_as(mut self, entry: &Value) -> Self {
        let Source { shape, axes, offset } = Source::deserialize(&entry["source"]).unwrap_or_default();
        if offset.len() == self.offsets.len() {
            self.offsets = offset;
        }
        // A wrapper or a stack of frames may have changed the part since.
        let fits = |axes: &Vec<usize>| {
            (0..shape.len()).all(|axis| axes.contains(&axis))
                && axes.iter().map(|&axis| shape.get(axis)).eq(self.dims.iter().map(Some))
        };
        if let Some(axes) = axes.filter(fits) {
            let stride = |dims: &[usize], axis: usize| dims[axis + 1..].iter().product::<usize>();
            for (entry, place) in self.places.iter_mut().enumerate() {
                let term = |(own, &axis)| entry / stride(&shape, axis) % shape[axis] * stride(&self.dims, own);
                *place = axes.iter().enumerate().map(term).sum();
            }
            self.dims = shape;
        } else if !entry["source"].is_null() && shape.iter().product::<usize>() == self.places.len() {
            self.dims = shape;
        }
        self
    }

    /// The bytes of a row in memory.
    pub fn row_bytes(&self) -> usize {
        self.places.len() * self.dtype.bytes()
    }
}

/// Every field that a data set for these spaces may have.
pub(super) fn forms(spec: &Spec) -> Vec<Form> {
    let mut forms = Vec::new();
    for (index, part) in spec.observation.iter().enumerate() {
        for (field, key) in [(Field::Observation(index), OBSERVATIONS), (Field::Next(index), "next_observations")] {
            let mut form = Form::new(field, &[key], part.space.dtype(), part.space.dims());
            // An observed box may leave its bounds.
            if !part.space.is_box() {
                form.bounds = part.space.bounds();
            }
            forms.push(form.of_part(part, spec.observation.len()).laid_out_as(&spec.json["observation"][index]));
        }
    }
    for (index, part) in spec.action.iter().enumerate() {
        let dtype = if part.space.dtype() == Dtype::F32 { Dtype::F32 } else { Dtype::I32 };
        let form = Form {
            bounds: part.space.bounds(),
            ..Form::new(Field::Action(index), &[ACTIONS], dtype, part.space.dims())
        };
        forms.push(form.of_part(part, spec.action.len()).laid_out_as(&spec.json["action"][index]));
        for (field, key) in [(Field::Mask(index), MASKS), (Field::NextMask(index), "next_action_masks")] {
            let form = || Form::new(field, &[key], Dtype::U8, vec![part.mask_width()]).of_part(part, spec.action.len());
            forms.extend(part.masked.then(form));
        }
    }
    forms.extend([
        Form::new(Field::Reward, &["rewards"], Dtype::F32, Vec::new()),
        Form::new(Field::Terminated, &["terminations", "terminals"], Dtype::U8, Vec::new()),
        Form::new(Field::Truncated, &["truncations", "timeouts"], Dtype::U8, Vec::new()),
    ]);
    forms
}
