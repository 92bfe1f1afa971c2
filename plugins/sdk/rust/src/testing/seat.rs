//! Checks what one agent sees and does against its spaces, as the host would.

use serde_json::Value;

use crate::environment::Observation;
use crate::spec::{Dtype, Element, Part, Space};

/// What one agent sees: the bytes of each part of its observation, and of each mask.
pub(super) struct Seen<'a> {
    observation: &'a [Part],
    action: &'a [Part],
    parts: Vec<Vec<u8>>,
    masks: Vec<Vec<u8>>,
}

impl<'a> Seen<'a> {
    /// Has the plugin write an observation, and panics if that does not fit the spaces.
    #[track_caller]
    pub fn new(observation: &'a [Part], action: &'a [Part], observe: impl FnOnce(&mut Observation)) -> Self {
        let masked = Vec::from_iter(action.iter().filter(|part| part.masked));
        let dtypes = Vec::from_iter(observation.iter().map(|part| part.space.dtype()));
        let (mut parts, mut masks) = (vec![Vec::new(); observation.len()], vec![Vec::new(); masked.len()]);
        observe(&mut Observation { parts: parts.iter_mut().zip(&dtypes), masks: masks.iter_mut() });
        for (Part { name, space, .. }, bytes) in observation.iter().zip(&parts) {
            let (found, width) = (bytes.len() / if space.dtype() == Dtype::U8 { 1 } else { 4 }, space.width() as usize);
            assert!(found == width, "the observation `{name}` has {found} values, where its space has {width}");
            let is_finite = |word: &[u8; 4]| f32::from_le_bytes(*word).is_finite();
            assert!(
                space.dtype() != Dtype::F32 || bytes.as_chunks().0.iter().all(is_finite),
                "the observation `{name}` is not finite"
            );
        }
        for (Part { name, space, .. }, mask) in masked.into_iter().zip(&masks) {
            let (found, choices) = (mask.len(), space.choices() as usize);
            assert!(found == choices, "the mask of `{name}` has {found} entries, where its space has {choices}");
        }
        Self { observation, action, parts, masks }
    }

    #[track_caller]
    pub fn observation<T: Element>(&self, name: &str) -> Vec<T> {
        let index = self.observation.iter().position(|part| part.name == name);
        let Some(index) = index else {
            panic!("the observation has no part `{name}`: it has {:?}", names(self.observation))
        };
        self.observation[index].space.dtype().require::<T>();
        bytemuck::pod_collect_to_vec(&self.parts[index])
    }

    #[track_caller]
    pub fn mask(&self, name: &str) -> Vec<bool> {
        let Some(mask) = self.mask_bytes(name) else { panic!("the action has no masked part `{name}`") };
        mask.iter().map(|&allowed| allowed != 0).collect()
    }

    fn mask_bytes(&self, name: &str) -> Option<&[u8]> {
        let index = self.action.iter().filter(|part| part.masked).position(|part| part.name == name)?;
        Some(&self.masks[index])
    }

    /// The bytes of each part of an action. Panics on one that Sandlot would never give after this observation.
    #[track_caller]
    pub fn encode(&self, action: &Value) -> Vec<Vec<u8>> {
        let is_named = action.is_object() || self.action.len() > 1;
        let has_all = |object: &serde_json::Map<String, Value>| {
            object.len() == self.action.len() && self.action.iter().all(|part| object.contains_key(&part.name))
        };
        assert!(
            !is_named || action.as_object().is_some_and(has_all),
            "the action must be an object with the keys {:?}, so it cannot be {action}",
            names(self.action)
        );
        let mut parts = Vec::new();
        for Part { name, space, .. } in self.action {
            let value = if is_named { &action[name] } else { action };
            let is_allowed = |bytes: &Vec<u8>| self.mask_bytes(name).is_none_or(|mask| space.allows(mask, bytes));
            let Some(bytes) = encode(space, value).filter(is_allowed) else {
                panic!("the action `{name}` cannot be {value}: it is masked, or outside {space:?}")
            };
            parts.push(bytes);
        }
        parts
    }
}

fn names(parts: &[Part]) -> Vec<&str> {
    parts.iter().map(|part| part.name.as_str()).collect()
}

/// A value's bytes, if it lies within its space.
fn encode(space: &Space, value: &Value) -> Option<Vec<u8>> {
    let bounds = match space {
        Space::Discrete { n } => vec![(0.0, f64::from(*n) - 1.0)],
        Space::MultiDiscrete { sizes } => sizes.iter().map(|&size| (0.0, f64::from(size) - 1.0)).collect(),
        Space::MultiBinary { n } => vec![(0.0, 1.0); *n as usize],
        Space::Box { .. } => space.bounds(),
    };
    let numbers = flatten(value).filter(|numbers| numbers.len() == bounds.len())?;
    let bytes = |(number, (low, high)): (f64, (f64, f64))| match space.dtype() {
        Dtype::F32 => {
            (low as f32..=high as f32).contains(&(number as f32)).then(|| (number as f32).to_le_bytes().into())
        }
        _ if number.fract() != 0.0 || !(low..=high).contains(&number) => None,
        Dtype::I32 => i32::try_from(number as i64).ok().map(|number| number.to_le_bytes().into()),
        Dtype::U8 => u8::try_from(number as i64).ok().map(|number| vec![number]),
    };
    numbers.into_iter().zip(bounds).map(bytes).collect::<Option<Vec<Vec<u8>>>>().map(|rows| rows.concat())
}

/// The numbers of a value that is a number, a bool, or nested arrays of those.
fn flatten(value: &Value) -> Option<Vec<f64>> {
    match value {
        Value::Array(items) => items.iter().map(flatten).collect::<Option<Vec<_>>>().map(|rows| rows.concat()),
        Value::Bool(switch) => Some(vec![f64::from(*switch)]),
        _ => Some(vec![value.as_f64()?]),
    }
}
