//! The hidden command by which the Python package drives Sandlot.

use clap::Subcommand;

use super::{Eval, Export, Resume, Train, Trust};

#[derive(clap::Args)]
pub struct Drive {
    /// Log only warnings
    #[arg(long)]
    pub quiet: bool,
    /// After each step that has logged rows, send them and wait for an answer
    #[arg(long)]
    pub rows: bool,
    #[command(subcommand)]
    pub task: Driven,
}

#[derive(Subcommand)]
pub enum Driven {
    Train(Train),
    Resume(Resume),
    Eval(Eval),
    Export(Export),
    /// Describe a checkpoint, without loading a plugin or starting a program
    Describe {
        /// The run: DIR for its last checkpoint, DIR@best or DIR@STEP
        run: String,
        /// Refuse a run whose environment has no such group
        #[arg(long)]
        group: Option<String>,
    },
    /// Find the config key that another library's name for a setting stands for
    Key {
        name: String,
    },
}

impl Driven {
    /// What the user has allowed a stored run to do, for the tasks that open one.
    pub fn trust(&self) -> Option<&Trust> {
        match self {
            Self::Resume(args) => Some(&args.trust),
            Self::Eval(args) => Some(&args.trust),
            Self::Export(args) => Some(&args.trust),
            Self::Train(_) | Self::Describe { .. } | Self::Key { .. } => None,
        }
    }
}
