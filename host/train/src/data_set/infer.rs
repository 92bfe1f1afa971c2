//! Finds the spaces of a data set that comes with no environment.

use sandlot_contract::{Result, Spec};
use serde_json::{Value, json};

use super::archive::{Archive, SPACES};
use super::fields::{ACTIONS, MASKS, OBSERVATIONS};
use super::npy::Kind;

/// Whole numbers from 0 to below this are taken for choices.
const MAX_CHOICES: f64 = 4096.0;
const MAX_SPEC_BYTES: usize = 16 << 20;

/// What the numbers of an array have in common.
struct Extent {
    are_whole: bool,
    least: f64,
    /// For each entry of a row, its greatest size.
    greatest: Vec<f64>,
}

impl Archive {
    /// The spaces that the file states, or else those that its observations and actions suggest.
    pub fn spaces(&mut self) -> Result<Spec> {
        let text =
            if self.keys().iter().any(|key| key == SPACES) { self.stated()? } else { self.inferred()?.to_string() };
        let spec =
            Spec::parse(&text).map_err(|problem| self.refuse(format!("its spaces cannot be used: {problem}")))?;
        if spec.is_game() { Err(self.refuse("its spaces are those of a game")) } else { Ok(spec) }
    }

    fn stated(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.visit(SPACES, |_, _, byte| {
            bytes.push(byte as u8);
            if bytes.len() > MAX_SPEC_BYTES { Err(format!("`{SPACES}` is too long")) } else { Ok(()) }
        })?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn inferred(&mut self) -> Result<Value> {
        let decision = "the spaces are inferred from the data set, since no environment is given (`--env`)";
        let mut spec = json!({ "format": 1, "decisions": [decision] });
        for (column, list, alone) in [(OBSERVATIONS, "observation", "obs"), (ACTIONS, "action", "action")] {
            // The keys are sorted, as Gymnasium sorts those of a `Dict` that is made from a plain dict.
            let (keys, mut parts) = (self.keys(), Vec::new());
            for key in &keys {
                let Some(rest) = key.strip_prefix(column) else { continue };
                let Some(name) = rest.strip_prefix(['/', '.']).or(rest.is_empty().then_some(alone)) else { continue };
                parts.push(json!({ "name": name, "space": self.space_of(key, column == ACTIONS)? }));
            }
            if let ([part], true) = (&mut parts[..], column == ACTIONS && keys.iter().any(|key| key == MASKS)) {
                // The mask also covers the choices that have never been taken.
                if part["space"]["type"] == "discrete" {
                    (part["masked"], part["space"]["n"]) = (true.into(), self.header(MASKS)?.width().into());
                }
            }
            if parts.is_empty() {
                return Err(self.refuse(format!("it has no column `{column}`; its columns are: {}", keys.join(", "))));
            }
            spec[list] = parts.into();
        }
        Ok(spec)
    }

    fn space_of(&mut self, key: &str, is_action: bool) -> Result<Value> {
        let header = self.header(key)?;
        if header.rows == 0 || !(1..=1 << 24).contains(&header.width()) {
            return Err(self.refuse(format!("`{key}` has {} rows of the shape {:?}", header.rows, header.dims)));
        }
        let shape = if header.dims.is_empty() { vec![1] } else { header.dims.clone() };
        let boxed = |dtype, low: Value, high: Value| json!({ "type": "box", "dtype": dtype, "shape": shape, "low": low, "high": high });
        if !is_action && (header.kind == Kind::Float || header.width() > 1) {
            return Ok(match (header.kind, header.size) {
                (Kind::Uint, 1) => boxed("u8", json!([0]), json!([255])),
                (Kind::Bool, _) => boxed("u8", json!([0]), json!([1])),
                _ => boxed("f32", json!([null]), json!([null])),
            });
        }
        let Extent { are_whole, least, greatest } = self.extent(key, header.width())?;
        let are_choices = are_whole && least >= 0.0 && greatest.iter().all(|&most| most < MAX_CHOICES);
        let counts = Vec::from_iter(greatest.iter().map(|most| *most as usize + 1));
        Ok(match counts[..] {
            [n] if are_choices => json!({ "type": "discrete", "n": n }),
            _ if are_choices && header.dims.len() == 1 => json!({ "type": "multi-discrete", "sizes": counts }),
            _ if is_action => {
                // Most environments' bounds are whole numbers on both sides of 0.
                let reach = greatest.iter().map(|&most| f64::from(most as f32).ceil().max(1.0));
                boxed("f32", reach.clone().map(|reach| -reach).collect(), reach.collect())
            }
            _ => boxed("f32", json!([null]), json!([null])),
        })
    }

    /// Numbers that are not finite are passed over, since reading the steps refuses them by name.
    fn extent(&mut self, key: &str, width: usize) -> Result<Extent> {
        let mut extent = Extent { are_whole: true, least: f64::INFINITY, greatest: vec![0.0; width] };
        // An episode's final observation may be found nowhere else.
        let next = Some(format!("next_{key}")).filter(|next| self.keys().contains(next));
        for key in [key].into_iter().chain(next.as_deref()) {
            self.visit(key, |_, entry, value| {
                if let Some(greatest) = extent.greatest.get_mut(entry).filter(|_| (value as f32).is_finite()) {
                    extent.are_whole &= value.fract() == 0.0;
                    (extent.least, *greatest) = (extent.least.min(value), greatest.max(value.abs()));
                }
                Ok(())
            })?;
        }
        Ok(extent)
    }
}
