//! The `learner` import: how an algorithm steers the engine during an update.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandlot_contract::ensure;
use sandlot_tensor::random::Key;
use sandlot_tensor::{Column, Dtype, Engine, Graph, Pass, Program, Variable};

use crate::bindings::imports::learner;
use crate::instance::Host;
use crate::runtime::ticks;
use crate::sandbox::Limits;

const MAX_METRICS: usize = 1024;
const NO_REPLAY: &str = "the algorithm's plan asks for no replay";

/// A replay buffer, as an algorithm's update sees it.
pub trait Experience: Send {
    /// Gives the engine a sampled batch, ready for its programs. Returns false if the buffer holds too few steps yet.
    fn sample(&mut self, key: Key, engine: &mut Engine) -> sandlot_tensor::Result<bool>;

    /// Sets the priority of each window of the last batch from its error, such as its TD error.
    fn prioritize(&mut self, errors: &[f32]);
}

/// The engine, the replay buffer and the counters that an algorithm's `update` call works on.
pub struct Steering {
    /// The engine, which holds the batch and the variables, and runs the programs.
    pub engine: Engine,

    /// The sum and the count of each metric that the algorithm has logged itself.
    pub logged: BTreeMap<String, (f64, f64)>,
    /// The values that the algorithm has last given to variables by `set`, by their offsets in the state, until the
    /// host takes them.
    pub overwritten: BTreeMap<usize, Vec<f32>>,
    /// The replay buffer, if the algorithm has asked for one.
    pub experience: Option<Box<dyn Experience>>,
    pub(crate) graph: Arc<Graph>,
    key: Key,
    steps: u64,
    updates: u64,
    /// The programs run and the batches drawn so far in this update.
    passes: u64,
    /// The calls so far in this update that count against `limits.update_calls`.
    calls: u64,
    /// The ticks that the engine has worked in this update, which count against `limits.update_seconds`.
    worked: u64,
}

impl Host {
    /// Runs `work` within the update's limits, and extends the plugin's deadline by the time that it takes.
    fn steer<T>(&mut self, work: impl FnOnce(&mut Steering) -> Result<T, String>) -> Result<T, String> {
        let start = self.sandbox.runtime.now();
        let steering = self.steering.as_mut().ok_or("the learner can be steered only during `update`")?;
        steering.calls += 1;
        // The learner's work does not count against a call's deadline, so an endless loop of it must end otherwise.
        let Limits { update_calls: calls, update_seconds: seconds, .. } = self.sandbox.limits;
        ensure!(
            steering.calls <= calls,
            "an update called the learner more than {calls} times, which is `limits.update_calls`"
        );
        ensure!(
            steering.worked < ticks(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)).saturating_add(1),
            "an update took more than {seconds} s, which is `limits.update_seconds`"
        );
        let outcome = work(steering);
        let taken = self.sandbox.runtime.now() - start;
        (self.deadline, steering.worked) = (self.deadline.saturating_add(taken), steering.worked + taken);
        outcome
    }
}

impl Steering {
    /// Wraps an engine that was built from `graph`. `key` is the root of the learner's randomness.
    pub fn new(engine: Engine, graph: Arc<Graph>, key: Key) -> Box<Self> {
        Box::new(Self {
            engine,
            logged: BTreeMap::new(),
            overwritten: BTreeMap::new(),
            experience: None,
            graph,
            key,
            steps: 0,
            updates: 0,
            passes: 0,
            calls: 0,
            worked: 0,
        })
    }

    pub(crate) fn begin_update(&mut self, steps: u64, updates: u64) {
        (self.steps, self.updates, self.passes, self.calls, self.worked) = (steps, updates, 0, 0, 0);
    }

    fn next_key(&mut self) -> Key {
        self.passes += 1;
        self.key.at(self.updates).at(self.passes - 1)
    }

    fn range(&self, variable: u32) -> Result<std::ops::Range<usize>, String> {
        Ok(self.graph.info(Variable(variable)).map_err(text)?.range.clone())
    }
}

fn text(error: sandlot_tensor::Error) -> String {
    error.to_string()
}

impl learner::Host for Host {
    fn run(&mut self, program: u32, shuffle: bool) -> Result<(), String> {
        self.steer(|steering| {
            let key = steering.next_key();
            let _span =
                tracing::trace_span!("program", name = steering.graph.program_name(Program(program)).ok()).entered();
            steering.engine.run(Program(program), Pass { key, shuffle, first_row: 0 }).map_err(text)
        })
    }

    fn sample(&mut self) -> Result<bool, String> {
        self.steer(|steering| {
            let key = steering.next_key();
            steering.experience.as_mut().ok_or(NO_REPLAY)?.sample(key, &mut steering.engine).map_err(text)
        })
    }

    fn prioritize(&mut self, column: String) -> Result<(), String> {
        self.steer(|Steering { engine, graph, experience, .. }| {
            let numbers = |&found: &Column| {
                (graph.column_spec(found).dtype, graph.column_spec(found).width()) == (Dtype::F32, 1)
                    && engine.table().has(found)
            };
            let found = graph
                .find_column(&column)
                .filter(numbers)
                .ok_or_else(|| format!("`prioritize`: no program writes one number a row to `{column}`"))?;
            engine.download().map_err(text)?;
            experience.as_mut().ok_or(NO_REPLAY)?.prioritize(&engine.table().values(found)[..engine.table().batch()]);
            Ok(())
        })
    }

    fn set(&mut self, variable: u32, values: Vec<f32>) -> Result<(), String> {
        let steering = self.steering.as_mut().ok_or("a variable can be set only during `update`")?;
        let range = steering.range(variable)?;
        ensure!(values.len() == range.len(), "`set`: the variable has {} values, not {}", range.len(), values.len());
        ensure!(values.iter().all(|value| value.is_finite()), "`set`: a value is not finite");
        steering.engine.write(range.start, &values).map_err(text)?;
        steering.overwritten.insert(range.start, values);
        Ok(())
    }

    fn get(&mut self, variable: u32) -> Result<Vec<f32>, String> {
        self.steer(|steering| {
            let mut values = Vec::new();
            steering.engine.read(&[steering.range(variable)?], &mut values).map_err(text)?;
            Ok(values)
        })
    }

    fn log(&mut self, name: String, value: f64) -> Result<(), String> {
        let logged = &mut self.steering.as_mut().ok_or("a metric can be logged only during `update`")?.logged;
        ensure!(
            (1..=200).contains(&name.len()) && !name.contains(char::is_control),
            "`log`: {name:?} is no metric's name"
        );
        ensure!(
            logged.len() < MAX_METRICS || logged.contains_key(&name),
            "`log`: there are {MAX_METRICS} metrics already"
        );
        let (sum, count) = logged.entry(name).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
        Ok(())
    }

    fn steps(&mut self) -> u64 {
        self.steering.as_ref().map_or(0, |steering| steering.steps)
    }

    fn updates(&mut self) -> u64 {
        self.steering.as_ref().map_or(0, |steering| steering.updates)
    }
}
