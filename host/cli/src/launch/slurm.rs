//! A batch script. Where the roles need different resources, its job is heterogeneous, with a component for each.

use std::io::Write;
use std::process::{Command, Stdio};

use sandlot_cluster::Role;
use sandlot_contract::{Error, Result, shell_path, shell_word};
use serde_json::json;

use super::{ClusterJob, NodeSet, own_program};
use crate::args::Slurm;
use crate::console::print;
use crate::exit::{Exit, Outcome};

pub fn run(plan: &ClusterJob, args: &Slurm, json: bool) -> Outcome {
    let script = script(plan, args)?;
    if !args.submit {
        return if json { print(json!({ "script": script })) } else { print(script.trim_end()) };
    }
    let submit = || {
        let mut sbatch =
            Command::new("sbatch").arg("--parsable").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        sbatch.stdin.take().map(|mut pipe| pipe.write_all(script.as_bytes()));
        sbatch.wait_with_output()
    };
    let done = submit().map_err(|error| {
        Error::new(format!("cannot run `sbatch`: {error}")).help("leave out `--submit` to print the script")
    })?;
    if !done.status.success() {
        return Err(Exit::Failed(Error::new("`sbatch` has refused the job; its message is above")));
    }
    let id = String::from_utf8_lossy(&done.stdout).trim().to_owned();
    if json { print(json!({ "job": id, "script": script })) } else { print(format_args!("submitted job {id}")) }
}

/// An option as `#SBATCH` reads it, where a space would end the value and `#` would start a comment. Text that holds
/// several options, or a value that is already quoted, is left as it is.
fn directive(option: &str) -> String {
    let needs_quotes = |(name, value): &(&str, &str)| {
        !name.contains(char::is_whitespace)
            && value.contains(|c: char| c.is_whitespace() || "#\"'\\".contains(c))
            && !value.starts_with(['"', '\''])
            && !value.split(" -").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '-'))
    };
    match option.split_once('=').filter(needs_quotes) {
        Some((name, value)) => format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
        None => option.into(),
    }
}

fn script(plan: &ClusterJob, args: &Slurm) -> Result<String> {
    if let Some(option) = args
        .sbatch
        .iter()
        .chain(&args.learner_sbatch)
        .find(|option| !option.starts_with('-') || option.contains(['\n', '\r']))
    {
        return Err(
            Error::new(format!("`{option}` is no option for sbatch")).help("write it as in `--sbatch=--time=4:00:00`")
        );
    }
    plan.secret()?;
    let mut groups = plan.groups(&args.resources);
    let needs = |group: &NodeSet| (group.cpus, group.mebibytes, group.gpus);
    let alike = args.learner_sbatch.is_empty() && groups.iter().all(|group| needs(group) == needs(&groups[0]));
    if alike {
        groups = vec![NodeSet { count: groups.iter().map(|group| group.count).sum(), ..groups[0] }];
    }
    let name = plan.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let component = |&NodeSet { role, count, cpus, mebibytes, gpus }: &NodeSet| {
        let mut options =
            vec![format!("--ntasks={count} --cpus-per-task={cpus} --mem-per-cpu={}M", mebibytes.div_ceil(cpus.into()))];
        options.extend((gpus > 0).then(|| format!("--gpus-per-task={gpus}")));
        options.extend(
            args.sbatch
                .iter()
                .chain(args.learner_sbatch.iter().filter(|_| role == Role::Learner))
                .map(|option| directive(option)),
        );
        String::from_iter(options.iter().map(|option| format!("#SBATCH {option}\n")))
    };
    let step = |(index, group): (usize, &NodeSet)| {
        let (kill, role) = (u8::from(group.role == Role::Learner && !alike), group.role);
        let [component, role] = [format!(" --het-group={index}"), format!(" --role={role}")]
            .map(|flag| if alike { String::new() } else { flag });
        format!(
            "srun{component} --cpus-per-task={} --kill-on-bad-exit={kill} --wait=0 \"${{node[@]}}\"{role} &\n",
            group.cpus
        )
    };
    let here =
        std::env::current_dir().map_err(|error| Error::new(format!("cannot read the working folder: {error}")))?;
    let values = [
        ("NAME", name.clone()),
        ("COMPONENTS", Vec::from_iter(groups.iter().map(component)).join("#SBATCH hetjob\n")),
        ("HERE", shell_path(&here)),
        ("OUT", plan.size.out.as_deref().map_or_else(|| format!("runs/{name}-$SLURM_JOB_ID"), shell_path)),
        ("SECRET", plan.size.secret.as_deref().map_or("${out%/}.secret".into(), shell_path)),
        ("PROGRAM", shell_path(&own_program()?)),
        ("ARGUMENTS", Vec::from_iter(plan.arguments().iter().map(|word| shell_word(word))).join(" ")),
        ("STEPS", groups.iter().enumerate().rev().map(step).collect()),
        ("RESTARTS", plan.job.sandbox.limits.restarts.to_string()),
    ];
    Ok(super::fill(include_str!("slurm.sh"), &values))
}
