//! The plain data that plugins and the host agree on: descriptions, options, spaces, specs, plans, the results of a
//! step, and errors.
//!
//! Each type here checks itself when it is read, so other crates can trust it. Nothing here runs a plugin or a process.

mod corpus;
mod description;
mod error;
mod options;
mod paths;
mod plan;
mod remarks;
mod results;
mod schedule;
mod shell;
mod space;
mod spec;
pub mod values;

pub use corpus::{Corpus, Fate, Goal, Split, Task};
pub use description::{Description, Kind, parse_document};
pub use error::{Error, ErrorKind, Result, printable};
pub use options::{OptionSpec, OptionType, check_name, parse_count, same_name};
pub use paths::{path_through, shown_path};
pub use plan::{Data, EpisodePlan, FragmentPlan, ReplayPlan};
pub use remarks::Remarks;
pub use results::{EpisodeEnd, Results};
pub use schedule::{Moment, Schedule};
pub use shell::{shell_path, shell_word};
pub use space::{Part, Space};
pub use spec::{Group, Preprocess, STATE_PART, Spec, Stacking, describe_need};
