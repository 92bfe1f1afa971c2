//! The acting program, with the preprocessing put before it, and all that it remembers in one vector.

use std::collections::BTreeMap;

use sandlot_contract::{Result, STATE_PART};
use sandlot_sandbox::Recording;
use sandlot_tensor::portable::{Action, Function, Portable};

use super::policy::Policy;
use crate::agent::Agent;

/// A policy as one portable program. Its inputs are `obs.PART` before preprocessing, `mask.PART`, `last_reward`, and
/// `state`, which is zeros at an episode's start.
pub struct Model {
    pub program: Portable,
    /// The program's step that gives each part of the action.
    pub actions: Vec<usize>,
    /// The program's step that gives the next state, unless the policy remembers nothing.
    pub state: Option<usize>,
}

/// What a policy's actions depend on beside the observation and the masks, whether they are greedy or drawn.
pub struct Needs {
    /// Whether they depend on earlier steps of the episode.
    pub state: bool,
    /// Whether they depend on the reward for the step before. Many programs read that only for the sake of learning.
    pub last_reward: bool,
    /// Whether they depend on the state of a tensor environment.
    pub env_state: bool,
}

impl Needs {
    pub fn of(agent: &Agent, trainee: usize) -> Self {
        let policy = Policy::of(agent, trainee);
        let (Ok(greedy), Ok(drawn)) = (Model::new(&policy, false), Model::new(&policy, true)) else {
            // Without a portable form, whatever the program reads may matter.
            let Recording { graph, acting, columns, .. } = policy.recording;
            let last_reward = graph.reads(*acting).into_iter().flatten().any(|column| column == columns.last_reward);
            return Self { state: true, last_reward, env_state: true };
        };
        let reads = |column: &str| {
            let mut steps = greedy.program.steps.iter().chain(&drawn.program.steps);
            steps.any(|step| matches!(&step.action, Action::Input(name) if name == column))
        };
        Self {
            state: greedy.state.or(drawn.state).is_some(),
            last_reward: reads("last_reward"),
            env_state: reads(&format!("obs.{STATE_PART}")),
        }
    }
}

/// Something that is remembered from step to step: the placeholder that it is read from, and its next value.
struct Memory {
    now: usize,
    next: usize,
}

/// The program's step that reads the input `state`. It is the first, so that any later step can be a slice of it.
const STATE: usize = 0;

fn placeholder(program: &mut Portable, width: usize) -> usize {
    program.push(Action::Slice([1, 0, 1], 0, width), &[STATE], width)
}

/// Adds a step that chooses between two others, by a `condition` with one value for each row.
fn select(program: &mut Portable, condition: usize, then: usize, otherwise: usize) -> usize {
    let condition = program.widen(condition, program.steps[then].width);
    program.apply(Function::Select, &[condition, then, otherwise])
}

fn number(program: &mut Portable, value: f32) -> usize {
    let shared = program.constant(&[value]);
    program.push(Action::Spread, &[shared], 1)
}

impl Model {
    pub fn new(policy: &Policy, exploring: bool) -> Result<Self> {
        let (mut program, recording, preprocess) =
            (Portable::default(), policy.recording, policy.job.settings.preprocess);
        program.push(Action::Input("state".into()), &[], 0);
        let (started, [zero, one]) =
            (placeholder(&mut program, 1), [0.0, 1.0].map(|value| number(&mut program, value)));
        let (mut memories, mut states) = (vec![Memory { now: started, next: one }], BTreeMap::new());
        let mut read = |program: &mut Portable, name: &str, width: usize| {
            let part = policy.raw.observation.iter().find(|part| name.strip_prefix("obs.") == Some(&part.name));
            match (name.strip_prefix("state."), part.filter(|part| part.width() < width)) {
                _ if name == "start" => program.apply(Function::Equal, &[started, zero]),
                (Some(own), _) => *states.entry(format!("carry.{own}")).or_insert(placeholder(program, width)),
                (_, Some(part)) => {
                    let frame = program.push(Action::Input(name.into()), &[], part.width());
                    memories.push(stack(
                        program,
                        frame,
                        *part.space.dims().last().unwrap_or(&1),
                        width / part.width(),
                        started,
                    ));
                    memories[memories.len() - 1].next
                }
                _ => program.push(Action::Input(name.into()), &[], width),
            }
        };
        let written = BTreeMap::from_iter(program.append(
            (&recording.graph, recording.acting, exploring),
            policy.state,
            &mut read,
        )?);
        memories.extend(states.into_iter().map(|(carry, now)| Memory { now, next: written[&carry] }));
        let mut actions =
            Vec::from_iter(policy.raw.action.iter().map(|part| written[&format!("action.{}", part.name)]));
        if preprocess.action_repeat > 1 {
            // While some repeats are left, the action is held and nothing else moves.
            let (left, repeats) = (placeholder(&mut program, 1), number(&mut program, preprocess.action_repeat as f32));
            memories.iter_mut().for_each(|memory| memory.next = select(&mut program, left, memory.now, memory.next));
            for action in &mut actions {
                let width = program.steps[*action].width;
                let held = placeholder(&mut program, width);
                *action = select(&mut program, left, held, *action);
                memories.push(Memory { now: held, next: *action });
            }
            let before = select(&mut program, left, left, repeats);
            memories.push(Memory { now: left, next: program.apply(Function::Sub, &[before, one]) });
        }
        Ok(Self::gather(program, actions, memories))
    }

    /// Keeps the memories that an action depends on, however many steps later.
    fn gather(mut program: Portable, mut roots: Vec<usize>, mut unused: Vec<Memory>) -> Self {
        let (parts, mut kept) = (roots.len(), Vec::<Memory>::new());
        loop {
            let needed =
                program.needed_by(&Vec::from_iter(roots.iter().copied().chain(kept.iter().map(|memory| memory.next))));
            let Some(found) = unused.iter().position(|memory| needed[memory.now]) else { break };
            kept.push(unused.remove(found));
        }
        let (width, mut start) = (kept.iter().map(|memory| program.steps[memory.now].width).sum(), 0);
        program.steps[STATE].width = width;
        for memory in &kept {
            let step = &mut program.steps[memory.now];
            (step.action, start) = (Action::Slice([1, width, 1], start, step.width), start + step.width);
        }
        roots.extend(
            (width > 0).then(|| {
                program.push(Action::Concat(1), &Vec::from_iter(kept.iter().map(|memory| memory.next)), width)
            }),
        );
        Self { program: program.pruned(&mut roots), state: roots.get(parts).copied(), actions: roots[..parts].into() }
    }
}

/// Adds frame stacking. Frames lie oldest first along the last axis, and an episode's first fills them all.
fn stack(program: &mut Portable, frame: usize, channels: usize, frames: usize, started: usize) -> Memory {
    let (pixels, width) = (program.steps[frame].width / channels, program.steps[frame].width * frames);
    let now = placeholder(program, width);
    let newer = program.push(Action::Slice([pixels, frames, channels], 1, frames - 1), &[now], width - width / frames);
    let pushed = program.push(Action::Concat(pixels), &[newer, frame], width);
    let filled = program.push(Action::Repeat([pixels, frames, channels]), &[frame], width);
    Memory { now, next: select(program, started, pushed, filled) }
}
