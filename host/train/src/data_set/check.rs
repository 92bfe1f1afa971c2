//! Reads a file's arrays into a data set, and refuses whatever does not fit the spaces.

use sandlot_contract::{Result, Spec};
use sandlot_tensor::Dtype;

use super::archive::SPACES;
use super::fields::{Field, Form, forms};
use super::{Archive, DataSet};

/// The advice for arrays that have an axis of environments after that of time.
const FLATTEN: &str = "if the arrays are [time, environment, ...], set the last time's `truncations` to 1, and then make each \
    `x.swapaxes(0, 1).reshape(-1, *x.shape[2:])`";

impl DataSet {
    /// Reads the steps of an agent with these spaces. The shapes and the size are checked before any memory is taken,
    /// and the size may be at most `limit_mb`.
    pub fn read(archive: &mut Archive, spec: &Spec, limit_mb: u64) -> Result<Self> {
        let found = find_arrays(archive, spec)?;
        let len = count_steps(archive, &found)?;
        let bytes = found.iter().map(|(_, form)| form.row_bytes()).sum::<usize>().saturating_mul(len) as u64;
        let (limit, whose) = crate::memory::limit_mb(limit_mb);
        if bytes.div_ceil(1 << 20) > limit {
            return Err(
                archive.refuse(format!("its {len} steps need {} MiB, and {whose} {limit}", bytes.div_ceil(1 << 20)))
            );
        }
        let mut unused = archive.keys();
        unused.retain(|key| key != SPACES && found.iter().all(|(own, _)| own != key));
        let mut data = Self { len, digest: archive.digest(), unused, ..Self::default() };
        for (key, form) in &found {
            data.columns.insert(form.field, read_column(archive, key, form, len)?);
        }
        for (key, form) in &found {
            let Field::Action(part) = form.field else { continue };
            let Some(masks) = data.columns.get(&Field::Mask(part)) else { continue };
            if let Some((row, _)) = spec.action[part].first_misstep(&data.columns[&form.field], masks) {
                return Err(archive.refuse(format!("`{key}` has an action in row {row} that the row's mask forbids")));
            }
        }
        data.mark_gaps(spec.observation.len());
        Ok(data)
    }

    /// Ends an episode wherever the record does not go on: at the last step, and where a step's next observation is not
    /// the observation of the row after it, as in a file whose rows have been shuffled.
    fn mark_gaps(&mut self, parts: usize) {
        for row in 0..self.len {
            let goes_on = |part| {
                self.get(Field::Next(part), row)
                    .is_none_or(|next| Some(next) == self.get(Field::Observation(part), row + 1))
            };
            if row + 1 == self.len || !(0..parts).all(goes_on) {
                self.has_gaps |= row + 1 < self.len && !self.ends(row);
                self.cut(row);
            }
        }
    }
}

/// The key under which the file has each field. Next observations and masks may be missing, but not for only some parts.
fn find_arrays(archive: &Archive, spec: &Spec) -> Result<Vec<(String, Form)>> {
    let (keys, forms) = (archive.keys(), forms(spec));
    let key_of = |form: &Form| form.keys.iter().find(|key| keys.contains(key)).cloned();
    let has_kind = |field: Field| {
        forms
            .iter()
            .any(|form| std::mem::discriminant(&form.field) == std::mem::discriminant(&field) && key_of(form).is_some())
    };
    let lost = Vec::from_iter(
        forms.iter().filter(|form| key_of(form).is_none() && (form.is_required || has_kind(form.field))),
    );
    if let Some(last) = lost.last() {
        let has = if keys.is_empty() { "none".into() } else { keys.join(", ") };
        let cure = match last.field {
            Field::Truncated => {
                "`truncations`, or `timeouts`, has a 1 for each step that a time limit has ended, and else 0"
            }
            Field::Terminated => {
                "`terminations`, or `terminals`, has a 1 for each step that has ended its episode, and else 0"
            }
            _ => "each column has a row for each step",
        };
        let lost = Vec::from_iter(lost.iter().map(|form| format!("`{}`", form.keys[0]))).join(" and no ");
        return Err(archive.refuse(format!("it has no column {lost}; its columns are: {has}")).help(cure));
    }
    Ok(forms.into_iter().filter_map(|form| Some((key_of(&form)?, form))).collect())
}

/// The number of rows that all the arrays have. Axes of length 1 are ignored, since they leave no doubt.
fn count_steps(archive: &mut Archive, found: &[(String, Form)]) -> Result<usize> {
    let (first, squeezed) =
        (&found[0].0, |dims: &[usize]| Vec::from_iter(dims.iter().copied().filter(|&len| len != 1)));
    let len = archive.header(first)?.rows;
    for (key, form) in found {
        let header = archive.header(key)?;
        if header.rows != len {
            return Err(archive.refuse(format!("`{key}` has {} rows, but `{first}` has {len}", header.rows)));
        }
        if squeezed(&header.dims) != squeezed(&form.dims) {
            let (found, wanted) = (header.dims, &form.dims);
            let error = archive.refuse(format!("a row of `{key}` has the shape {found:?}, and must have {wanted:?}"));
            let is_vector = found.split_first().is_some_and(|(_, own)| squeezed(own) == squeezed(wanted));
            return Err(if is_vector { error.help(FLATTEN) } else { error });
        }
    }
    if len == 0 { Err(archive.refuse(format!("`{first}` has no rows"))) } else { Ok(len) }
}

fn read_column(archive: &mut Archive, key: &str, form: &Form, len: usize) -> Result<Vec<u8>> {
    let (mut column, width) = (vec![0; len * form.row_bytes()], form.places.len());
    archive.visit(key, |row, entry, given| {
        let (place, offset) = (form.places[entry], form.offsets[entry]);
        let ((low, high), value) = (form.bounds[place], given - offset);
        // A bound is an `f32`, and a wider number that rounds to it is within it.
        let value = if form.dtype == Dtype::F32 { f64::from(value as f32) } else { value };
        let problem = if !given.is_finite() {
            "which is not finite".into()
        } else if form.dtype != Dtype::F32 && value.fract() != 0.0 {
            "which is no whole number".into()
        } else if !value.is_finite() || value < low || value > high {
            let is_clipped = matches!(form.field, Field::Action(_)) && form.dtype == Dtype::F32;
            let cure = if is_clipped { "; if the environment clipped its actions, clip these too" } else { "" };
            format!("which is outside {:?}..{:?}{cure}", (low + offset) as f32, (high + offset) as f32)
        } else {
            let at = row * width + place;
            match form.dtype {
                Dtype::F32 => column.as_chunks_mut().0[at] = (value as f32).to_le_bytes(),
                Dtype::I32 => column.as_chunks_mut().0[at] = (value as i32).to_le_bytes(),
                Dtype::U8 => column[at] = value as u8,
            }
            return Ok(());
        };
        let entry = if width > 1 { format!(", at entry {entry}") } else { String::new() };
        Err(format!("`{key}` has {given:?} in row {row}{entry}, {problem}"))
    })?;
    Ok(column)
}
