//! The trait that every layer of a batch of environments has.

use sandlot_contract::{Error, Moment, Result, Results};
use sandlot_sandbox::{Picture, Start, WrapperInstance};

use crate::tensor::TensorSlots;

/// The arguments of a step, as `wit/environment.wit` describes them. A slot is a row of the batch.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a, 'b> {
    /// Gives the column of each part of the action, group after group. The values are within their spaces.
    pub actions: &'a dyn Fn(usize) -> &'b [u8],
    /// How some slots' next episodes begin.
    pub upcoming: &'a [Start],
    /// The slots that sit the step out, in order.
    pub idle: &'a [u32],
}

/// Which instances are replaced by new ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Renewal {
    /// The instances in which a call has failed.
    Broken,
    /// The wrappers' instances, which thereby lose their state.
    Wrappers,
    /// The environment's own instances. Its servers are closed at once, and their successors start with the next reset.
    Environments,
}

/// Environments that step together, with a row for each.
///
/// The bottom layer runs the environments. Any other decorates the layer inside it, and by default passes each call on.
pub(crate) trait Batch: Send {
    /// The layer that this one decorates. The bottom layer has none, and implements every method itself.
    fn inner(&mut self) -> &mut dyn Batch;

    /// The checked outcome of the last reset or step.
    fn results(&self) -> &Results;

    /// Begins an episode in each of these slots, and leaves the others as they are.
    fn reset(&mut self, starts: &[Start]) -> Result<()>;

    /// Takes a step. A slot whose episode ends begins its upcoming one.
    fn step(&mut self, step: Step) -> Result<()>;

    /// The state of each open episode, if the environment can save them. Each layer appends its own part to it.
    fn save(&mut self) -> Result<Option<Vec<Vec<u8>>>>;

    /// Goes on with the episodes that [`Batch::save`] gave. Each layer takes its own part off the states.
    fn load(&mut self, states: &mut [Vec<u8>]) -> Result<()>;

    /// Brings live options to their values at a moment of the run.
    fn advance(&mut self, moment: &Moment) -> Result<()> {
        self.inner().advance(moment)
    }

    /// Starts the servers, if there are any. With `wait`, returns only once each has made its environments.
    fn wake(&mut self, wait: bool) -> Result<()> {
        self.inner().wake(wait)
    }

    /// Whether a slot that has no upcoming start can stay at its episode's end. This is known after the first reset.
    fn can_wait(&mut self) -> bool {
        self.inner().can_wait()
    }

    /// Whether a call into one of its instances has failed, after which that instance must not be called again.
    fn is_broken(&mut self) -> bool {
        self.inner().is_broken()
    }

    /// Replaces some instances. The rows' episode numbers choose the randomness that WASI gives the new ones.
    fn renew(&mut self, which: Renewal, episodes: &[u64]) -> Result<()> {
        self.inner().renew(which, episodes)
    }

    /// Draws a row as it is now.
    fn render(&mut self, row: usize) -> Result<Picture> {
        self.inner().render(row)
    }

    /// Each wrapper's instance, from the innermost outwards; `None` for one in which a call has failed.
    fn wrappers(&mut self) -> Vec<Option<&mut WrapperInstance>> {
        self.inner().wrappers()
    }

    /// The slots of a tensor environment, if stepping them is all that this layer does. No decorator passes this on.
    fn tensor_slots(&mut self) -> Option<&mut TensorSlots> {
        None
    }
}

/// Appends each row of a column to that row's state.
pub(crate) fn append_rows(states: &mut [Vec<u8>], column: &[u8]) {
    let rows = column.chunks_exact(column.len() / states.len());
    states.iter_mut().zip(rows).for_each(|(state, row)| state.extend(row));
}

/// Takes what [`append_rows`] has appended off the states, and puts it back into the column.
pub(crate) fn take_rows(states: &mut [Vec<u8>], column: &mut [u8]) -> Result<()> {
    let size = column.len() / states.len();
    for (state, row) in states.iter_mut().zip(column.chunks_exact_mut(size)) {
        let start = state.len().checked_sub(size).ok_or_else(|| Error::new("the checkpoint has no observations"))?;
        row.copy_from_slice(&state.split_off(start));
    }
    Ok(())
}
