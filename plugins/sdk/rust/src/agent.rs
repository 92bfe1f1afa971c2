//! One agent's row of each column, as a wrapper reads and sets it.

use serde::{Deserialize, Serialize};

use crate::spec::{Element, Part};
use crate::wrapper_columns::{Batch, Call, GroupColumns, PartColumns};

/// One agent of a [`Slot`](crate::Slot).
///
/// Observations, masks and actions are read as they came to the wrapper, whatever it has set since. Their type is
/// their space's: `f32`, `i32` or `u8`. Whatever is not set passes unchanged.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) columns: &'a GroupColumns,
    pub(crate) row: usize,
    pub(crate) number: usize,
}

/// A copy of all the parts of an action, which a wrapper can keep in its state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WholeAction(Vec<Vec<u8>>);

impl<'a> Agent<'a> {
    /// The agent's number in its slot. Agents are numbered from 0, through the groups in order.
    pub fn number(self) -> usize {
        self.number
    }

    /// The position of the agent's group in [`WrapperSpec::groups`](crate::WrapperSpec::groups).
    pub fn group(self) -> usize {
        self.columns.index
    }

    /// Whether the agent acts: in `act`, in this step, and otherwise in the next. Outside a game it always does.
    pub fn has_turn(self) -> bool {
        self.columns.turn.as_ref().is_none_or(|turn| turn.flag(self.row))
    }

    /// In `begin` and `observe`: whether the agent's observation means anything. In a game it may be zeros unless the
    /// agent has the next turn, or its episode has just ended.
    pub fn is_observing(self) -> bool {
        self.has_turn() || self.batch.call == Call::Observe && (self.terminated() || self.truncated())
    }

    /// In `begin` and `observe`: a part of the environment's observation.
    #[track_caller]
    pub fn observation<T: Element>(self, part: &str) -> &'a [T] {
        self.columns.observations.named(part).values(self.row)
    }

    /// In `begin` and `observe`, with the ability `"observations"`: sets a part of what the agent sees.
    #[track_caller]
    pub fn set_observation<T: Element>(self, part: &str, values: &[T]) {
        self.columns.observations.named(part).set(self.row, values);
    }

    /// The environment's mask for a part of its action, if it has one: 1 for each choice that is allowed.
    pub fn mask(self, part: &str) -> Option<&'a [u8]> {
        self.columns.masks.incoming(part).map(|column| column.bytes(self.row))
    }

    /// In `begin` and `observe`, with the ability `"actions"`: sets which choices the agent is allowed.
    #[track_caller]
    pub fn set_mask(self, part: &str, allowed: &[bool]) {
        self.columns.masks.named(part).set_bytes(self.row, bytemuck::cast_slice(allowed));
    }

    /// A part of the action: in `act`, as the agent chose it, and in `observe`, as the environment was given it.
    #[track_caller]
    pub fn action<T: Element>(self, part: &str) -> &'a [T] {
        self.actions().named(part).values(self.row)
    }

    /// In `act`: sets a part of the action that the environment is given.
    #[track_caller]
    pub fn set_action<T: Element>(self, part: &str, values: &[T]) {
        self.actions().named(part).set(self.row, values);
    }

    /// A copy of [`Agent::action`] for every part of the environment's action, whatever its type.
    ///
    /// In `act` it is for wrappers that leave the action's spaces as they are.
    #[track_caller]
    pub fn whole_action(self) -> WholeAction {
        let copy = |part: &Part| self.actions().named(&part.name).bytes(self.row).to_vec();
        WholeAction(self.columns.inner_action.iter().map(copy).collect())
    }

    /// In `act`: sets every part of the action that the environment is given.
    #[track_caller]
    pub fn set_whole_action(self, action: &WholeAction) {
        for (part, bytes) in self.columns.inner_action.iter().zip(&action.0) {
            self.actions().named(&part.name).set_bytes(self.row, bytes);
        }
    }

    /// Whether the environment's masks allow an action.
    pub fn allows(self, action: &WholeAction) -> bool {
        let mut parts = self.columns.inner_action.iter().zip(&action.0);
        parts.all(|(part, bytes)| self.mask(&part.name).is_none_or(|mask| part.space.allows(mask, bytes)))
    }

    /// In `observe`: the agent's reward, as the wrapper has last set it, or else as it came.
    pub fn reward(self) -> f64 {
        self.columns.reward.current::<f32>(self.row).into()
    }

    /// In `observe`, with the ability `"rewards"`: sets the agent's reward.
    pub fn set_reward(self, reward: f64) {
        self.columns.reward.set(self.row, &[reward as f32]);
    }

    /// In `observe`: whether the agent's own episode is over by its rules. In a game the other agents may play on.
    pub fn terminated(self) -> bool {
        self.columns.endings.terminated.flag(self.row)
    }

    /// In `observe`: whether the agent's own episode is cut short.
    pub fn truncated(self) -> bool {
        self.columns.endings.truncated.flag(self.row)
    }

    /// In `observe`, with the ability `"endings"`: sets [`Agent::terminated`].
    ///
    /// In a game an agent's own ending can only be turned from one kind into the other. To end an episode, use
    /// [`Slot::set_terminated`](crate::Slot::set_terminated).
    pub fn set_terminated(self, terminated: bool) {
        self.columns.endings.terminated.set_flag(self.row, terminated);
    }

    /// Like [`Agent::set_terminated`], but sets [`Agent::truncated`].
    pub fn set_truncated(self, truncated: bool) {
        self.columns.endings.truncated.set_flag(self.row, truncated);
    }

    fn actions(self) -> &'a PartColumns {
        if self.batch.call == Call::Act { &self.columns.chosen } else { &self.columns.taken }
    }
}
