//! An algorithm's options that say how its agent acts, and which `eval` and `export` can therefore change.

use sandlot_contract::{OptionSpec, Result};

use super::{Config, Resolver};
use crate::registry::Registry;

impl Config {
    /// Splits `KEY=VALUE` assignments into those for the table `algorithm`, and all others.
    pub fn split_algorithm_flags(assignments: &[String]) -> (Vec<String>, Vec<String>) {
        assignments.iter().cloned().partition(|flag| flag.trim_start().to_ascii_lowercase().starts_with("algorithm."))
    }

    /// Overrides options of a run's algorithm, and refuses any that the algorithm has not declared as `acting`.
    pub fn set_acting(&mut self, assignments: &[String], command: &str, registry: &Registry) -> Result<()> {
        if assignments.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(self.acting_options(registry)?.iter().map(key));
        Self::check_flags(assignments, command, &Vec::from_iter(keys.iter().map(String::as_str)))?;
        self.set(assignments)
    }

    /// Gives each option that has a `network_alone` that value, unless a flag has set the option. Returns the
    /// assignments that it has made.
    pub(crate) fn set_network_alone(&mut self, registry: &Registry) -> Result<Vec<String>> {
        let mut assignments = Vec::new();
        for option in self.acting_options(registry)? {
            if let Some(value) = option.network_alone.as_ref().filter(|_| !self.is_flag(&key(&option))) {
                assignments.push(format!("{}={value}", key(&option)));
            }
        }
        self.set(&assignments).map(|()| assignments)
    }

    fn acting_options(&self, registry: &Registry) -> Result<Vec<OptionSpec>> {
        let Some(node) = self.table("algorithm").and_then(|table| table.get("plugin").cloned()) else {
            return Ok(Vec::new());
        };
        let plugin = Resolver::new(self, registry).and_then(|resolver| resolver.load(&node));
        let plugin = plugin.map_err(|error| self.locate(error))?;
        Ok(plugin.description.options.iter().filter(|option| option.acting).cloned().collect())
    }
}

fn key(option: &OptionSpec) -> String {
    format!("algorithm.{}", option.name)
}
