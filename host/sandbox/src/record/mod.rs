//! The imports that record a graph. One recorder passes between the algorithm's instance and its policies'.

mod acting;
mod columns;
mod debugging;
mod environment;
mod learning;
mod model;
mod networks;
mod programs;
mod recording;
mod rules;
mod tensors;
mod variables;

use std::sync::Arc;

pub use columns::Columns;
pub use environment::{Field, Site, TensorEnvironment};
pub use recording::{Policies, Recording};
pub use rules::{Shown, Transition};
use sandlot_contract::{Data, Error, ErrorKind, Remarks, Result, Schedule, Spec};
use sandlot_tensor::random::Key;
use sandlot_tensor::{Distribution, Graph, Program, Tensor, Variable, View};
use wasmtime::Store;

use self::learning::Application;
use self::networks::Network;
use crate::bindings::imports::types::Failure;
use crate::choice::Choice;
use crate::instance::{Host, Instance};
use crate::sandbox::Sandbox;

/// The result of an import. A plugin can handle an error; the SDKs raise it at the author's line.
type Answer<T> = std::result::Result<T, String>;

/// A variable that follows a live option.
#[derive(Debug, Clone)]
pub struct LiveVariable {
    /// The variable that programs read the option's value from.
    pub variable: Variable,
    /// The option's value over the run.
    pub schedule: Schedule,
}

/// The plugin whose call is running.
struct Caller {
    choice: Choice,
    /// The prefix of the names of the plugin's variables. Empty for the algorithm.
    prefix: String,
    /// The index of the network that the plugin is applying, during an `apply` call.
    applying: Option<usize>,
    /// What that call has asked about learning, if anything.
    application: Option<Application>,
}

/// The graph that an algorithm and its policies are recording, with the networks and distributions that their handles
/// refer to.
pub(crate) struct Recorder {
    graph: Graph,
    spec: Arc<Spec>,
    policies: Policies,
    key: Key,
    acting: Program,
    /// The program whose column was read last, or to whose tensors a network was last applied.
    current: Program,
    /// The number of operations that the graph had before the latest import.
    latest: usize,
    /// While a scan is open: the tensors of its body that are to be shown, once they have become sequences.
    shown_in_scan: Option<Vec<debugging::Request>>,
    columns: Columns,
    distributions: Vec<Distribution>,
    networks: Vec<Network>,
    /// The finished calls of `apply` that have asked about learning.
    applications: Vec<Application>,
    live: Vec<LiveVariable>,
    /// The stack of running calls: the algorithm, and then each policy that the one before it has called.
    callers: Vec<Caller>,
    /// The notes and warnings that the policies have given about their networks.
    remarks: Remarks,
    /// The environment whose rules the algorithm may record, if it has the ability `model`.
    pub model: Option<TensorEnvironment>,
    /// The number of agents that lie side by side in a team's columns, if the algorithm has the ability `team`.
    pub team_size: Option<usize>,
    /// The first error of a policy or of the model, which is reported instead of the algorithm's if the setup fails.
    pub policy_error: Option<Error>,
}

impl Recorder {
    pub fn new(sandbox: &Sandbox, algorithm: &Choice, policies: &Policies, spec: &Arc<Spec>, key: Key) -> Result<Self> {
        let mut graph = Graph::new(sandbox.limits.graph());
        let acting = graph.program("act", View::Steps(usize::MAX))?;
        Ok(Self {
            acting,
            current: acting,
            latest: 0,
            shown_in_scan: None,
            columns: Columns::declare(&mut graph, spec, algorithm.plugin.description.can("episodes"))?,
            graph,
            spec: spec.clone(),
            policies: policies.clone(),
            key,
            distributions: Vec::new(),
            networks: Vec::new(),
            applications: Vec::new(),
            live: Vec::new(),
            callers: vec![Caller {
                choice: algorithm.clone(),
                prefix: String::new(),
                applying: None,
                application: None,
            }],
            remarks: Remarks::default(),
            model: None,
            team_size: None,
            policy_error: None,
        })
    }

    /// Lets an instance record for the length of one call.
    pub fn lend<T>(
        recorder: &mut Option<Box<Self>>,
        instance: &mut Instance,
        call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<std::result::Result<T, Failure>>,
    ) -> Result<T> {
        std::mem::swap(recorder, &mut instance.host().recorder);
        let outcome = instance.ask(call);
        std::mem::swap(recorder, &mut instance.host().recorder);
        outcome
    }

    /// Checks that the recording is complete, and returns it. `remarks` are the algorithm's own.
    pub fn finish(
        mut self,
        title: String,
        data: Data,
        mut remarks: Remarks,
        debug_numerics: bool,
    ) -> Result<Recording> {
        self.settle_learning().map_err(|error| error.during(&title))?;
        if debug_numerics {
            self.graph.watch_numerics()?;
        }
        self.check_overrides(&title)?;
        self.check_acting().map_err(|problem| Error::new(problem).kind(ErrorKind::Contract).during(&title))?;
        remarks.extend(std::mem::take(&mut self.remarks));
        let Self { spec, graph, acting, columns, live, .. } = self;
        Ok(Recording {
            title,
            prefix: String::new(),
            spec,
            graph: Arc::new(graph),
            acting,
            columns,
            live,
            data,
            remarks,
        })
    }

    fn caller(&self) -> &Caller {
        &self.callers[self.callers.len() - 1]
    }
}

impl Host {
    fn recorder(&mut self) -> Answer<&mut Recorder> {
        let recorder = self.recorder.as_deref_mut().ok_or(
            "no tensor can be recorded here: an algorithm records only while it sets up, and its `update` runs the recorded \
             programs; a tensor environment records only in its rules, so its `spec` may keep lists but no tensors",
        )?;
        recorder.latest = recorder.graph.operations();
        Ok(recorder)
    }

    /// Runs `work` on the graph that is being recorded, and turns its error into text for the plugin.
    fn graph<T>(&mut self, work: impl FnOnce(&mut Graph) -> sandlot_tensor::Result<T>) -> Answer<T> {
        work(&mut self.recorder()?.graph).map_err(refusal)
    }

    /// Records one tensor, and returns its handle.
    fn record(&mut self, work: impl FnOnce(&mut Graph) -> sandlot_tensor::Result<Tensor>) -> Answer<u32> {
        self.graph(work).map(|tensor| tensor.0)
    }
}

fn refusal(error: sandlot_tensor::Error) -> String {
    error.to_string()
}

fn sizes(dims: &[u32]) -> Vec<usize> {
    dims.iter().map(|&dim| dim as usize).collect()
}
