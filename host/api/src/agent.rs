//! Loads a trained agent from a run's folder, and evaluates or films it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use gif::{Encoder, Frame, Repeat};
use sandlot_contract::{Error, Moment, Result, parse_count};
use sandlot_envs::World;
use sandlot_sandbox::{Choice, Picture, Recording};
use sandlot_tensor::random::Key;
use sandlot_train::{
    Checkpoint, Checkpoints, Evaluation, Evaluator, Heuristic, Job, Lineup, Player, Settings, Setup, Weights, Which,
};

use crate::config::{Config, Resolver, show_states};
use crate::registry::Registry;
use crate::spaces;

/// The time between the lines that say how far a recording has come.
const PATIENCE: Duration = Duration::from_secs(3);

/// Reads `DIR`, `DIR@best` or `DIR@STEP` as a folder and one of its checkpoints.
/// A folder whose own name has an `@` is taken as it is.
pub fn checkpoint_of(text: &str) -> Result<(PathBuf, Which)> {
    let (run, which) = match text.rsplit_once('@').filter(|_| !Path::new(text).exists()) {
        None => (text, Which::Last),
        Some((run, which)) if which.eq_ignore_ascii_case("best") => (run, Which::Best),
        Some((run, step)) => {
            let unknown =
                || Error::new(format!("`@{step}` names no checkpoint")).help("use `@best`, or `@` and a step");
            (run, Which::Step(parse_count(step).and_then(|step| step.try_into().ok()).ok_or_else(unknown)?))
        }
    };
    Ok((run.into(), which))
}

/// The trained policies of one checkpoint.
pub struct Agent {
    /// The resolved config.
    pub job: Job,
    /// The checkpoint that the weights come from.
    pub checkpoint: Checkpoint,
    /// The recorded graph of each trained policy.
    pub recordings: Vec<Arc<Recording>>,
    /// The variables of each graph, with live options at the values that they had at the checkpoint.
    pub states: Vec<Vec<f32>>,
}

impl Agent {
    /// Loads a checkpoint of the run in a folder. `config` is that run's, with any overrides.
    pub fn load(config: &Config, registry: &Registry, folder: &Path, which: Which) -> Result<Self> {
        let (job, mut checkpoint) = (config.job(registry)?, Checkpoints::of(folder).load(which)?);
        config.check_not_cut(&job, &checkpoint.progress)?;
        checkpoint.progress.live = config.live_values(&job, &checkpoint.progress).into();
        let recordings =
            (0..job.trainees.len()).map(|trainee| Ok(job.record(trainee)?.1)).collect::<Result<Vec<_>>>()?;
        let mut states = Vec::from_iter(recordings.iter().map(|own| job.state_without_weights(own)));
        checkpoint
            .load_variables(&recordings, &mut states)
            .map_err(|error| if spaces::are_from_data(folder) { error.help(spaces::TRAIN_WITH_ENV) } else { error })?;
        let moment = checkpoint.progress.moment();
        for (recording, state) in recordings.iter().zip(&mut states) {
            for live in &recording.live {
                state[recording.graph.info(live.variable)?.range.start] = live.schedule.value(&moment) as f32;
            }
        }
        Ok(Self { job, checkpoint, recordings, states })
    }

    /// Opens the evaluation's environments. If `exploring`, the agent draws its actions rather than take the best.
    pub fn into_playable(self, exploring: bool) -> Result<PlayableAgent> {
        let Self { job, checkpoint: Checkpoint { progress, .. }, recordings, states } = self;
        let (world, lineup) = (&job.eval_env, &job.eval_lineup());
        let setup = Setup { world, lineup, recordings: &recordings, key: eval_key(&job.settings), exploring };
        let evaluator = Evaluator::new(&job.sandbox, &setup, job.settings.eval.episodes, job.settings.run.envs)?;
        let weights = evaluator.weights(&states, progress.moment());
        Ok(PlayableAgent { evaluator, settings: job.settings, weights, step: Some(progress.step) })
    }
}

/// The root of the seeds of the episodes that an agent is evaluated on.
fn eval_key(settings: &Settings) -> Key {
    Key::new(settings.run.seed).named("eval")
}

/// A trained or scripted agent, with the environments that it is evaluated in.
pub struct PlayableAgent {
    /// What plays the episodes.
    pub evaluator: Evaluator,
    /// The step of the agent's checkpoint. A scripted agent has none.
    pub step: Option<u64>,
    settings: Settings,
    weights: Weights,
}

impl PlayableAgent {
    /// The scripted policy that a config's `[policy]` names.
    pub fn scripted(config: &Config, registry: &Registry, exploring: bool) -> Result<Self> {
        let mut resolver = Resolver::new(config, registry)?;
        let ((mut env, mut world), policy) = (resolver.worlds()?, resolver.scripted_policy()?);
        let opponent = resolver.eval_opponent(&world.spec)?;
        show_states(&resolver.sandbox, [&policy].into_iter().chain(&opponent), [&mut env, &mut world], &mut [])?;
        Self::untrained(resolver, &world, Player::Scripted(policy), opponent.as_ref(), exploring)
    }

    /// A heuristic of the caller's, in the environment that a config names. Also gives that environment.
    pub fn heuristic(config: &Config, registry: &Registry, heuristic: Arc<dyn Heuristic>) -> Result<(Self, World)> {
        let mut resolver = Resolver::new(config, registry)?;
        let (_, world) = resolver.worlds()?;
        let opponent = resolver.eval_opponent(&world.spec)?;
        Ok((Self::untrained(resolver, &world, Player::Heuristic(heuristic), opponent.as_ref(), false)?, world))
    }

    /// A player with no weights, which plays every agent that `opponent` does not.
    fn untrained(
        resolver: Resolver,
        world: &World,
        player: Player,
        opponent: Option<&Choice>,
        exploring: bool,
    ) -> Result<Self> {
        let lineup = Lineup::all(&world.spec, player).against(opponent);
        let Resolver { settings, sandbox, .. } = resolver;
        let setup = Setup { world, lineup: &lineup, recordings: &[], key: eval_key(&settings), exploring };
        let evaluator = Evaluator::new(&sandbox, &setup, settings.eval.episodes, settings.run.envs)?;
        Ok(Self { evaluator, settings, weights: Weights::of(Vec::new(), Moment::at(0)), step: None })
    }

    /// Plays `eval.episodes` episodes, or each of the environment's tasks. Gives nothing if `stop` is set meanwhile.
    pub fn evaluate(&mut self, stop: &AtomicBool) -> Result<Option<Evaluation>> {
        let max_length = self.settings.eval.max_length;
        let found = self.evaluator.run(&self.weights, max_length, stop)?;
        if let Some(Evaluation { unfinished: count @ 1.., .. }) = &found {
            tracing::warn!("{count} episodes were given up after `eval.max_length`, {max_length} steps");
        }
        Ok(found)
    }

    /// Plays until there are so many steps, and writes them as an `.npz` file. Returns each episode's total reward.
    pub fn record(&mut self, steps: usize, path: &Path) -> Result<Vec<f64>> {
        let mut shown = Instant::now();
        let mut report = |so_far| {
            if shown.elapsed() > PATIENCE {
                shown = Instant::now();
                tracing::info!("recording: {so_far} of {steps} steps");
            }
        };
        let data = self.evaluator.record(&self.weights, steps, self.settings.limits.replay_mb, &mut report)?;
        crate::files::replace_with(path, |file| data.write(&self.evaluator.spec, file)).map(|()| data.returns())
    }

    /// A GIF of the first episode, with at most `most` frames.
    pub fn film(&mut self, most: usize) -> Result<Vec<u8>> {
        let (mut frames, mut shown) = (Vec::<Frame>::new(), Instant::now());
        self.evaluator.film(
            &self.weights,
            self.settings.eval.max_length,
            &mut |Picture { width, height, pixels }| {
                let mut frame = Frame::from_rgb_speed(width as u16, height as u16, &pixels, 20);
                frame.make_lzw_pre_encoded();
                frames.push(frame);
                if shown.elapsed() > PATIENCE {
                    shown = Instant::now();
                    tracing::info!("recording: {} frames so far, of at most {most}", frames.len());
                }
                Ok(frames.len() < most)
            },
        )?;
        // The delay is in hundredths of a second. A game of few moves is shown slowly.
        let (delay, [width, height]) = (
            (600 / frames.len().max(1)).clamp(3, 50) as u16,
            frames.iter().fold([1, 1], |[w, h], frame| [frame.width.max(w), frame.height.max(h)]),
        );
        let encode = || {
            let mut encoder = Encoder::new(Vec::new(), width, height, &[])?;
            encoder.set_repeat(Repeat::Infinite)?;
            frames.into_iter().try_for_each(|frame| encoder.write_lzw_pre_encoded_frame(&Frame { delay, ..frame }))?;
            encoder.into_inner()
        };
        encode().map_err(|error| Error::new(format!("cannot make a GIF: {error}")))
    }
}
