//! The columns that the host declares in every graph.

use sandlot_contract::Spec;
use sandlot_tensor::{Column, Dtype, Graph, Result};

/// The columns that the host declares in a graph. Each list follows the order of the parts in the spec.
#[derive(Debug, Clone)]
pub struct Columns {
    /// `obs.PART`: what the agent saw before the step.
    pub observation: Vec<Column>,
    /// `next.PART`: what the step truly led to, also at an episode's end.
    pub next: Vec<Column>,
    /// `mask.PART`, for each part of the action that has one.
    pub mask: Vec<Option<Column>>,
    /// `next_mask.PART`: the mask that goes with `next`.
    pub next_mask: Vec<Option<Column>>,
    /// `action.PART`: what the environment was given. Bytes are held as `i32`, since programs cannot write them.
    pub action: Vec<Column>,
    /// `reward`: the reward for the step.
    pub reward: Column,
    /// `terminated`: 1 if the step ended its episode by the episode's rules.
    pub terminated: Column,
    /// `truncated`: 1 if the step cut its episode short.
    pub truncated: Column,
    /// `start`: 1 at an episode's first step.
    pub start: Column,
    /// `last_reward`: the reward for the step before; 0 at an episode's first step.
    pub last_reward: Column,
    /// `chance`: in replay, how much likelier the window was to be drawn than under a uniform draw.
    pub chance: Column,
    /// `valid`: 0 in padding, and in the steps of a task that is not to be trained on.
    pub valid: Option<Column>,
    /// `task` and `group`, for an algorithm that learns from whole episodes: the number of each episode's task, and the
    /// number of its group of rollouts in the batch.
    pub origin: Option<[Column; 2]>,
    /// Each `state.NAME`, and the `carry.NAME` that it becomes.
    pub states: Vec<(Column, Column)>,
    /// Each `team.NAME` that is read, and the column `NAME`, whose rows for all a team's agents it has side by side.
    pub team: Vec<(Column, Column)>,
}

impl Columns {
    pub(super) fn declare(graph: &mut Graph, spec: &Spec, episodes: bool) -> Result<Self> {
        let ([mut observation, mut next, mut action], [mut mask, mut next_mask]): ([Vec<_>; 3], [Vec<_>; 2]) =
            Default::default();
        for part in &spec.observation {
            for (prefix, columns) in [("obs", &mut observation), ("next", &mut next)] {
                columns.push(graph.declare(
                    &format!("{prefix}.{}", part.name),
                    part.space.dtype(),
                    &part.space.dims(),
                )?);
            }
        }
        for part in &spec.action {
            let dtype = if part.space.dtype() == Dtype::F32 { Dtype::F32 } else { Dtype::I32 };
            action.push(graph.declare(&format!("action.{}", part.name), dtype, &part.space.dims())?);
            for (prefix, columns) in [("mask", &mut mask), ("next_mask", &mut next_mask)] {
                let declare = || graph.declare(&format!("{prefix}.{}", part.name), Dtype::U8, &[part.mask_width()]);
                columns.push(part.masked.then(declare).transpose()?);
            }
        }
        Ok(Self {
            observation,
            next,
            mask,
            next_mask,
            action,
            reward: graph.declare("reward", Dtype::F32, &[])?,
            terminated: graph.declare("terminated", Dtype::U8, &[])?,
            truncated: graph.declare("truncated", Dtype::U8, &[])?,
            start: graph.declare("start", Dtype::U8, &[])?,
            last_reward: graph.declare("last_reward", Dtype::F32, &[])?,
            chance: graph.declare("chance", Dtype::F32, &[])?,
            origin: match episodes {
                true => Some([graph.declare("task", Dtype::I32, &[])?, graph.declare("group", Dtype::I32, &[])?]),
                false => None,
            },
            valid: (spec.in_game || spec.has_tasks() || episodes)
                .then(|| graph.declare("valid", Dtype::U8, &[]))
                .transpose()?,
            states: Vec::new(),
            team: Vec::new(),
        })
    }

    /// The columns whose values are checked on their way from or to an environment, and so are always finite. The
    /// acting program may store anything in its own, such as −∞ for a masked logit.
    pub fn checked(&self) -> Vec<Column> {
        [&self.observation[..], &self.next, &self.action, &[self.reward, self.last_reward]].concat()
    }

    /// The columns that are known before a step, so that the acting program can read them.
    pub fn before_step(&self) -> Vec<Column> {
        let parts = self.observation.iter().chain(self.mask.iter().flatten());
        parts
            .chain([&self.start, &self.last_reward])
            .chain(self.states.iter().map(|(state, _)| state))
            .copied()
            .collect()
    }

    /// The columns that are known only after a step.
    pub fn after_step(&self) -> Vec<Column> {
        self.next
            .iter()
            .chain(self.next_mask.iter().flatten())
            .chain([&self.reward, &self.terminated, &self.truncated])
            .copied()
            .collect()
    }
}
