//! The table `[data]`: where a data set is, and whether it may be read.

use std::path::{Path, PathBuf};

use sandlot_contract::{Error, ErrorKind, Result, printable, shell_path};
use sandlot_sandbox::ABSENT;
use sandlot_train::{Archive, DataSet, DataSettings, Job, RunFolder};
use serde_json::json;
use tempfile::TempPath;

use super::Config;
use super::tree::{Content, Node, Origin, Table};
use crate::registry::Registry;
use crate::trust::{self, Programs};
use crate::{minari, started};

/// The name of a run's own copy of its data set.
const KEPT: &str = "data.npz";

/// An `.npz` file that may be read.
#[derive(Debug)]
pub(super) struct DataFile {
    path: PathBuf,
    /// What errors call it.
    title: String,
    /// Deletes the file, if it was only converted from Minari's.
    _temporary: Option<TempPath>,
}

/// Makes `data.path` a whole path, so that a run can be resumed from anywhere. A source that a flag names replaces the other.
pub(super) fn settle(data: &mut Table) -> Result<()> {
    for (flag, other) in [("path", "minari"), ("minari", "path")] {
        if data.get(flag).is_some_and(Node::is_flag) && data.get(other).is_some_and(|node| !node.is_flag()) {
            data.take(other)?;
        }
    }
    if let Some(node) = data.take("path")? {
        let whole =
            node.value(true).as_str().and_then(|text| std::path::absolute(node.origin.folder().join(text)).ok());
        data.0
            .push(whole.map_or(node.clone(), |whole| Node { content: Content::Value(json!(whole.to_str())), ..node }));
    }
    match (data.get("path"), data.get("minari"), data.get("python")) {
        (Some(_), Some(node), _) => {
            Err(Error::new("`data.path` and `data.minari` both name a data set").at(&node.place))
        }
        (None, None, _) if !data.0.is_empty() => {
            Err(Error::new("`[data]` names no data set").at(&data.0[0].place).help("set `data.path` or `data.minari`"))
        }
        (Some(_), _, Some(node)) if node.origin.is_user() => {
            Err(Error::new("`data.python` applies only to `data.minari`").at(&node.place))
        }
        _ => Ok(()),
    }
}

/// Refuses a job whose algorithm, environment and data set do not go together.
pub(super) fn check(Job { settings, algorithm, env, .. }: &Job) -> Result<()> {
    let (title, is_offline) = (algorithm.plugin.title(), algorithm.plugin.description.can("offline"));
    let refuse = |key: &str, problem: String, help: &str| Err(Error::new(problem).key(key).help(help));
    match &settings.data {
        None if is_offline => {
            refuse("algorithm.plugin", format!("{title} learns from a data set"), "set `data.path` to an .npz file")
        }
        Some(_) if env.spec.is_game() => {
            refuse("data", "a data set holds the steps of one agent".into(), "this environment is a game")
        }
        Some(_) if is_offline && settings.cluster.is_some() => refuse(
            "data",
            format!("{title} steps no environment, so a cluster has nothing to do"),
            "use `sandlot train`",
        ),
        _ if env.choice.plugin.is_absent() && !is_offline => refuse(
            "data",
            format!("{title} needs an environment"),
            "name one with `--env`, or choose an offline algorithm, such as `bc`",
        ),
        _ => Ok(()),
    }
}

impl Config {
    /// The table `[env]` of a run that has only a data set, which then gives the spaces.
    pub(super) fn absent_env(&self, data: &DataSettings, registry: &Registry) -> Result<Table> {
        let DataFile { path, title, .. } = self.data_file(data, registry)?;
        let spaces = toml::Value::from(Archive::open(path, title)?.spaces()?.json.to_string());
        Table::parse(&format!("plugin = \"{ABSENT}\"\nspaces = {spaces}"), title, Origin::Recipe)
    }

    /// Reads a job's data set, if it has one.
    pub fn data_set(&self, job: &Job, registry: &Registry) -> Result<Option<DataSet>> {
        let Some(data) = &job.settings.data else { return Ok(None) };
        let DataFile { path, title, .. } = self.data_file(data, registry)?;
        DataSet::read(&mut Archive::open(path, title)?, &job.env.spec, job.sandbox.limits.replay_mb).map(Some)
    }

    /// Copies the data set that has been read into a run's folder, if `data.keep` asks for that.
    pub(crate) fn keep_data(&self, job: &Job, run: &RunFolder) -> Result<()> {
        let (keeps, copy) = (job.settings.data.as_ref().is_some_and(|data| data.keep), run.path().join(KEPT));
        let Some(file) =
            self.data_file.get().filter(|file| keeps && file.path.canonicalize().ok() != copy.canonicalize().ok())
        else {
            return Ok(());
        };
        crate::files::replace_with(&copy, |target| {
            std::io::copy(&mut std::fs::File::open(&file.path)?, target).map(drop)
        })
    }

    /// Finds the data set's file. One of Minari's is converted first, but only once.
    fn data_file(&self, data: &DataSettings, registry: &Registry) -> Result<&DataFile> {
        if let Some(file) = self.data_file.get() {
            return Ok(file);
        }
        let written = self.table("data").unwrap_or_default();
        let is_stored = |key| written.get(key).is_some_and(|node| matches!(*node.origin, Origin::Run(_)));
        let identity = json!(["data", data.path, data.minari, data.python]);
        let sources: &[_] = if data.path.is_some() { &["path"] } else { &["minari", "python"] };
        let run = self.run.as_deref().filter(|_| sources.iter().copied().any(is_stored));
        let is_allowed = run.is_none_or(|run| started::is_remembered(run, &identity));
        // A run's config may also be given as a file, to start a new run from it.
        let is_gone = |_: &&Node| data.path.as_ref().is_some_and(|path| !Path::new(path).exists());
        let beside =
            written.get("path").filter(is_gone).filter(|node| !node.is_flag()).map(|node| node.origin.folder());
        let kept = run.or(beside).map(|run| run.join(KEPT));
        let kept = kept.filter(|kept| data.keep && kept.is_file() && !kept.is_symlink());
        let of_path =
            |path: PathBuf| DataFile { title: format!("the data set {}", path.display()), path, _temporary: None };
        let file = match (kept, &data.path, &data.minari) {
            (Some(kept), ..) => of_path(kept),
            (_, Some(path), _) => {
                if !is_allowed {
                    admit_file(Path::new(path), registry)?;
                }
                of_path(path.into())
            }
            (_, None, id) => {
                let own = registry.interpreter.as_ref().map(|own| own.python.as_str());
                let (id, python) =
                    (id.as_deref().unwrap_or_default(), data.python.as_deref().or(own).unwrap_or("python3"));
                if !(is_allowed && registry.programs != Programs::Typed || registry.programs == Programs::Any) {
                    let message =
                        printable(&format!("reading `{id}` would run {python} and Minari outside the sandbox"));
                    return Err(Error::new(message)
                        .key("data.minari")
                        .help("if you trust that, add `--allow-programs`"));
                }
                let converted = minari::convert(id, python, registry).map_err(|error| error.key("data.minari"))?;
                DataFile {
                    path: converted.to_path_buf(),
                    title: format!("the data set `{id}`"),
                    _temporary: Some(converted),
                }
            }
        };
        if run.is_none() {
            started::remember_identity(&identity);
        }
        Ok(self.data_file.get_or_init(|| file))
    }
}

/// Refuses a file that a stranger's run names, unless the user has allowed its folder.
fn admit_file(path: &Path, registry: &Registry) -> Result<()> {
    let whole = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = whole.parent().unwrap_or(&whole);
    trust::foreign_folder(folder, &registry.allowed).map(drop).map_err(|error| match error.kind {
        ErrorKind::Storage => error,
        _ => Error::new(printable(&format!("the run would read the data set {}", path.display())))
            .help(format!("if it may, add `--allow-dir {}`", shell_path(folder))),
    })
}
