//! Tells a policy whether it is learning, and keeps its running statistics.
//!
//! A policy is applied before the algorithm has recorded its loss. So the answer starts as a flag of 0, which is raised
//! once the whole graph is known.

use std::collections::BTreeMap;

use sandlot_contract::{Error, ErrorKind, Result, ensure};
use sandlot_tensor::{Lead, Program, Role, Tensor, Variable};

use super::{Answer, Recorder, refusal};

/// One call of a policy's `apply` that has asked whether it is learning, or has a statistic to keep.
pub(super) struct Application {
    /// The network that is applied, after those that it is inside.
    networks: Vec<usize>,
    /// The program that was being recorded, for a loss that depends on no column.
    program: Program,
    flag: Tensor,
    kept: Vec<(Variable, Tensor)>,
    /// The outputs and the new memory.
    pub results: Vec<Tensor>,
}

impl Recorder {
    /// The application that is being recorded, which is noted at its first need.
    fn application(&mut self, function: &str) -> Answer<&mut Application> {
        ensure!(
            self.caller().applying.is_some(),
            "`{function}` works only in a policy's `apply`; an algorithm knows which of its programs learn, and has `assign`"
        );
        let last = self.callers.len() - 1;
        if self.callers[last].application.is_none() {
            let networks = self.callers.iter().filter_map(|caller| caller.applying).collect();
            let flag = self.graph.lowered_flag().map_err(refusal)?;
            self.callers[last].application =
                Some(Application { networks, program: self.current, flag, kept: Vec::new(), results: Vec::new() });
        }
        Ok(self.callers[last].application.as_mut().expect("it has just been noted"))
    }

    pub(super) fn learning(&mut self) -> Answer<Tensor> {
        Ok(self.application("learning")?.flag)
    }

    pub(super) fn keep(&mut self, variable: Variable, x: Tensor) -> Answer<()> {
        self.application("keep")?;
        let (info, shape) = (self.graph.info(variable).map_err(refusal)?, self.graph.shape(x).map_err(refusal)?);
        let name = &info.name;
        ensure!(
            info.role == Role::Statistic && name.starts_with(&self.caller().prefix),
            "`keep`: `{name}` is not one of this network's statistics; make it with `statistic`"
        );
        ensure!(
            shape.lead == Lead::None && shape.dims == info.dims,
            "`keep`: `{name}` takes {:?}, not {shape}; `mean()` reduces the batch",
            info.dims
        );
        // Recording a node lets the graph's limit bound the number of these calls too.
        let x = self.graph.detach(x).map_err(refusal)?;
        self.application("keep")?.kept.push((variable, x));
        Ok(())
    }

    /// Raises the flag of each application that the algorithm learns from, and has its program keep its statistics.
    pub(super) fn settle_learning(&mut self) -> Result<()> {
        let applications = std::mem::take(&mut self.applications);
        let losses = if applications.is_empty() { BTreeMap::new() } else { self.graph.losses()? };
        // For each application, the program that learns from it.
        let mut learners = vec![None; applications.len()];
        for (loss, trained) in losses {
            let reached = self.graph.reached_by_gradient(loss);
            let trains = |&weight: &Variable| {
                self.graph.info(weight).is_ok_and(|info| info.role == Role::Parameter && trained.contains(&info.value))
            };
            let trained = Vec::from_iter(self.networks.iter().map(|network| network.weights.iter().any(trains)));
            for (Application { networks, results, program, .. }, learner) in applications.iter().zip(&mut learners) {
                if trained[networks[0]]
                    && networks.iter().all(|&network| !self.networks[network].frozen)
                    && results.iter().any(|result| reached[result.0 as usize])
                {
                    *learner = Some(self.graph.owner(loss)?.unwrap_or(*program));
                }
            }
        }
        let mut kept: BTreeMap<(Program, Variable), Vec<Tensor>> = BTreeMap::new();
        for (application, learner) in applications.into_iter().zip(learners) {
            let Some(program) = learner.filter(|&program| program != self.acting) else { continue };
            self.graph.raise(application.flag);
            for (variable, x) in application.kept {
                kept.entry((program, variable)).or_default().push(x);
            }
        }
        for ((program, variable), values) in kept {
            self.graph.assign_mean(program, variable, &values).map_err(|error| {
                let name = self.graph.info(variable).map_or("", |info| &info.name);
                let help = "keep a statistic outside any scan or loop, and do not also assign it in that program";
                Error::new(format!("cannot keep `{name}`: {error}")).kind(ErrorKind::Contract).help(help)
            })?;
        }
        Ok(())
    }
}
