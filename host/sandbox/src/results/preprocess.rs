//! Frame stacking and action repeat, which stand between a plugin and everything that acts in it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{OBSERVATIONS, REWARD, Results, Role, TERMINATED, TRUNCATED};
use crate::error::{Error, Result};
use crate::space::{Part, Space};
use crate::spec::Spec;

/// The config's `[preprocess]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preprocess {
    /// How many of its last values each box of the observation holds.
    pub frame_stack: usize,
    /// How many of the plugin's steps one action lasts.
    pub action_repeat: usize,
}

impl Preprocess {
    /// The spec that agents see. Environments that are opened with it are preprocessed.
    pub fn apply(self, raw: Arc<Spec>) -> Result<Arc<Spec>> {
        if (self.frame_stack, self.action_repeat) == (1, 1) {
            return Ok(raw);
        }
        if raw.is_game() {
            return Err(Error::new("a game of several agents cannot be preprocessed").key("preprocess"));
        }
        if self.action_repeat > 1 && raw.masked().next().is_some() {
            let message = "masked actions cannot be repeated, since a step may forbid them";
            return Err(Error::new(message).key("preprocess.action_repeat"));
        }
        let refuse = |message: String| Error::new(message).key("preprocess.frame_stack");
        if self.frame_stack > 1 && raw.observation.iter().all(|part| self.frames(part) == 1) {
            return Err(refuse("only boxes are stacked, and the observation has none".into()));
        }
        let mut json = raw.json.clone();
        for (index, part) in raw.observation.iter().enumerate().filter(|(_, part)| self.frames(part) > 1) {
            let Space::Box { shape, low, high, .. } = &part.space else { continue };
            let (channels, outer) = shape.split_last().unwrap_or((&1, &[]));
            let stacked = |bounds: &[Option<f64>]| -> Value {
                if bounds.len() == 1 {
                    json!(bounds)
                } else {
                    bounds.chunks(*channels).flat_map(|pixel| pixel.repeat(self.frame_stack)).collect()
                }
            };
            let space = &mut json["observation"][index]["space"];
            space["shape"] = [outer, &[channels * self.frame_stack]].concat().into();
            (space["low"], space["high"]) = (stacked(low), stacked(high));
        }
        let spec = Spec::parse(&json.to_string()).map_err(|problem| refuse(format!("once stacked, {problem}")))?;
        Ok(Arc::new(Spec { source: Some((self, raw)), ..spec }))
    }

    fn frames(self, part: &Part) -> usize {
        if matches!(part.space, Space::Box { .. }) { self.frame_stack } else { 1 }
    }
}

/// How one part's frames lie in a row: oldest first, along the last axis.
#[derive(Debug, Clone, Copy)]
pub struct Stacking {
    /// The frames in a row.
    pub frames: usize,
    /// The bytes in each.
    pub frame_bytes: usize,
    /// The bytes of one frame's last axis.
    pixel_bytes: usize,
}

impl Spec {
    /// How a part of the observation is stacked. One that is not has one frame.
    pub fn stacking(&self, part: usize) -> Stacking {
        let (stacked, raw) = (&self.observation[part], self.source.as_ref().map_or(self, |(_, raw)| raw));
        let raw = &raw.observation[part];
        let pixel_bytes = raw.space.dims().last().unwrap_or(&1) * raw.space.dtype().bytes();
        Stacking { frames: stacked.width() / raw.width(), frame_bytes: raw.row_bytes(), pixel_bytes }
    }
}

impl Stacking {
    /// Appends one frame of a stack to `bytes`.
    pub fn extract(self, stack: &[u8], frame: usize, bytes: &mut Vec<u8>) {
        let own = &stack[frame * self.pixel_bytes..];
        match (self.frames, self.pixel_bytes) {
            (1, _) => bytes.extend_from_slice(stack),
            (frames, 1) => bytes.extend(own.iter().step_by(frames)),
            (frames, size) => own.chunks(frames * size).for_each(|pixel| bytes.extend_from_slice(&pixel[..size])),
        }
    }

    /// Overwrites one frame of a stack.
    pub fn insert(self, stack: &mut [u8], frame: usize, bytes: &[u8]) {
        let own = &mut stack[frame * self.pixel_bytes..];
        match (self.frames, self.pixel_bytes) {
            (1, _) => own.copy_from_slice(bytes),
            (frames, 1) => own.iter_mut().step_by(frames).zip(bytes).for_each(|(old, new)| *old = *new),
            (frames, size) => own
                .chunks_mut(frames * size)
                .zip(bytes.chunks_exact(size))
                .for_each(|(old, new)| old[..size].copy_from_slice(new)),
        }
    }

    /// Adds the newest frame to a stack, which loses its oldest.
    pub fn push(self, stack: &mut [u8], frame: &[u8]) {
        if self.frames > 1 {
            // One move shifts every pixel's frames. What spills over from the next pixel is then overwritten.
            stack.copy_within(self.pixel_bytes.., 0);
        }
        self.insert(stack, self.frames - 1, frame);
    }
}

/// Turns a plugin's results into the agent's.
pub(crate) struct Preprocessor {
    results: Results,
    parts: Vec<Stacking>,
    /// The rewards of the running step's repeats.
    rewards: Vec<f32>,
    /// For each row whose episode has ended in those: what it delivered then, by the index of the column.
    endings: Vec<Option<Vec<Vec<u8>>>>,
}

impl Preprocessor {
    /// None if the spec needs none.
    pub fn new(spec: &Arc<Spec>, count: usize) -> Option<Self> {
        spec.source.as_ref()?;
        let (results, parts) =
            (Results::new(spec.clone(), count), (0..spec.observation.len()).map(|part| spec.stacking(part)).collect());
        Some(Self { results, parts, rewards: vec![0.0; count], endings: vec![None; count] })
    }

    pub fn results(&self) -> &Results {
        &self.results
    }

    pub fn has_ended(&self, row: usize) -> bool {
        self.endings[row].is_some()
    }

    pub fn reset(&mut self, raw: &Results) {
        self.rewards.fill(0.0);
        self.endings.fill(None);
        self.results.begin(0..self.rewards.len());
        self.observe(raw, |_| true);
    }

    /// Takes in one of the plugin's steps. The `last` repeat of an action completes the agent's step.
    pub fn absorb(&mut self, raw: &Results, last: bool) {
        for ((sum, reward), ending) in self.rewards.iter_mut().zip(raw.rewards()).zip(&self.endings) {
            *sum += if ending.is_none() { reward } else { 0.0 };
        }
        for (position, &row) in raw.ended.iter().enumerate() {
            let columns = raw.columns.iter().map(|column| match column.role {
                Role::Flag => vec![column.data[row]],
                _ if column.packed() => column.data[position * column.row_bytes..][..column.row_bytes].to_vec(),
                _ => Vec::new(),
            });
            self.endings[row] = Some(columns.collect());
        }
        if last {
            self.finish(raw);
        }
    }

    fn finish(&mut self, raw: &Results) {
        let results = &mut self.results;
        results.begin(0..self.rewards.len());
        for (bytes, sum) in results.columns[REWARD].data.as_chunks_mut().0.iter_mut().zip(&mut self.rewards) {
            *bytes = std::mem::take(sum).to_le_bytes();
        }
        for (row, ending) in self.endings.iter_mut().enumerate() {
            let Some(ending) = ending.take() else { continue };
            results.ended.push(row);
            [TERMINATED, TRUNCATED].into_iter().for_each(|flag| results.columns[flag].data[row] = ending[flag][0]);
            for (index, mut bytes) in ending.into_iter().enumerate() {
                if let Role::Final(part) = results.columns[index].role {
                    // The final observation goes on the stack from before the reset.
                    let len = results.columns[index].row_bytes;
                    let frame = std::mem::replace(&mut bytes, results.observation(part)[row * len..][..len].to_vec());
                    self.parts[part].push(&mut bytes, &frame);
                }
                if results.columns[index].packed() {
                    results.columns[index].data.append(&mut bytes);
                }
            }
        }
        let ended = self.results.ended.clone();
        self.observe(raw, |row| ended.binary_search(&row).is_ok());
    }

    /// An episode's first frame fills its whole stack.
    fn observe(&mut self, raw: &Results, starts: impl Fn(usize) -> bool) {
        for (column, source) in self.results.columns.iter_mut().zip(&raw.columns) {
            match column.role {
                Role::Mask(_) => column.data.copy_from_slice(&source.data),
                Role::Observation(part) => {
                    let (stacking, stacks) = (self.parts[part], column.data.chunks_exact_mut(column.row_bytes));
                    for (row, (stack, frame)) in stacks.zip(source.data.chunks_exact(stacking.frame_bytes)).enumerate()
                    {
                        (0..if starts(row) { stacking.frames } else { 1 }).for_each(|_| stacking.push(stack, frame));
                    }
                }
                _ => {}
            }
        }
    }

    /// The columns that remember earlier frames.
    fn stacked(&self) -> Vec<usize> {
        (0..self.parts.len()).filter(|&part| self.parts[part].frames > 1).map(|part| OBSERVATIONS + part).collect()
    }

    /// Appends each row's stacks to its state.
    pub fn save(&self, states: &mut [Vec<u8>]) {
        for column in self.stacked().into_iter().map(|index| &self.results.columns[index]) {
            states
                .iter_mut()
                .zip(column.data.chunks_exact(column.row_bytes))
                .for_each(|(state, stack)| state.extend(stack));
        }
    }

    /// Takes off what [`Preprocessor::save`] appended.
    pub fn load(&mut self, states: &mut [Vec<u8>]) -> Result<()> {
        for index in self.stacked().into_iter().rev() {
            let column = &mut self.results.columns[index];
            for (state, stack) in states.iter_mut().zip(column.data.chunks_exact_mut(column.row_bytes)) {
                let start = state
                    .len()
                    .checked_sub(stack.len())
                    .ok_or_else(|| Error::new("the checkpoint has no stacked frames"))?;
                stack.copy_from_slice(&state.split_off(start));
            }
        }
        Ok(())
    }
}
