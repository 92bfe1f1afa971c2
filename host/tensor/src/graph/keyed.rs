//! Random numbers whose key is a value of each row, so that they depend neither on the pass nor on the row's position.

use super::{Graph, Tensor};
use crate::error::{Result, within};
use crate::op::{Binary, Unary};
use crate::random::KEY_RANGE;
use crate::shape::{Lead, Shape};

/// A key for each row: a whole number below 2²³, and a fraction. [`Key::operands`](crate::random::Key::operands) gives such a pair.
pub type RowKey = [Tensor; 2];

/// The purpose of the keys of a loop's rounds. No other key is derived for it, so a round never repeats another's numbers.
const ROUND: u16 = u16::MAX;

/// How [`Graph::uniform`] draws, and with it every operation that is random, after [`Graph::draw_by_row`].
#[derive(Debug, Clone, Copy)]
pub struct RowDraws {
    /// The symbolic axes that each draw has at least, so that no two rows share a number.
    pub lead: Lead,
    /// The rows' own key. Without one, the numbers are keyed by the pass and the row's position, as usual.
    pub key: Option<RowKey>,
}

impl Graph {
    /// Changes how the random numbers that are recorded from now on are drawn. `None` goes back to the usual way.
    pub fn draw_by_row(&mut self, draws: Option<RowDraws>) {
        self.draws = draws.map(|draws| (draws, 0));
    }

    /// Derives an independent key from a key, a small number that names a purpose, and a counter of each row.
    pub fn derive_key(&mut self, [whole, fraction]: RowKey, purpose: u16, counter: Tensor) -> Result<RowKey> {
        let shifted = self.offset(whole, purpose.into())?;
        let drawn = self.binary(Binary::Draw, shifted, counter)?;
        let scaled = self.scale(drawn, KEY_RANGE as f32)?;
        Ok([self.unary(Unary::Floor, scaled)?, self.binary(Binary::Draw, fraction, counter)?])
    }

    /// Records uniform numbers as `draws` says. `first` is the number of streams that its key has given so far.
    pub(super) fn uniform_by_row(&mut self, shape: &Shape, draws: RowDraws, first: usize) -> Result<Tensor> {
        let shape = Shape::new(shape.lead.max(draws.lead), &*shape.dims);
        let Some(key) = draws.key else { return self.uniform_by_pass(&shape) };
        let rounds = Vec::from_iter(self.open_loops().map(|open| open.placeholders.round));
        let [whole, fraction] = rounds.into_iter().try_fold(key, |key, round| self.derive_key(key, ROUND, round))?;
        let end = first.saturating_add(shape.width());
        within(end, KEY_RANGE as usize, || "the count of random numbers in a row".into())?;
        self.draws = Some((draws, end));
        let features = self.iota(shape.width())?;
        let streams = self.offset(features, first as f32)?;
        let streams = self.add(whole, streams)?;
        let drawn = self.binary(Binary::Draw, streams, fraction)?;
        self.reshape(drawn, &shape.dims)
    }
}
