//! `node`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use sandlot_api::cluster::{Follower, Listener, read_secret};
use sandlot_api::config::Resolver;
use sandlot_api::trust::Programs;
use sandlot_api::{NewRun, Registry, Resumption, Session};
use sandlot_cluster::scheduler::Placement;
use sandlot_cluster::{Role, Secret};
use sandlot_contract::{Error, Result};
use sandlot_sandbox::{Folders, Limits};
use sandlot_train::{ClusterSettings, RunFolder, Which};
use serde_json::json;

use super::join::follow;
use super::train::{run_session, session_options};
use crate::args::Node;
use crate::console::print;
use crate::exit::Outcome;
use crate::signals::Signals;

/// A scheduler signals all its tasks at once, and the leader needs the other learners to end its update and save.
const LINGER: Duration = Duration::from_secs(20);

pub fn run(args: &Node, registry: &mut Registry, json: bool) -> Outcome {
    let place = Placement::detect(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))?;
    let mut config = args.recipe.config(registry)?;
    config.clustered = true;
    let settings = Resolver::new(&config, registry).map_err(|error| config.locate(error))?.settings;
    let mut cluster = settings.cluster.ok_or_else(|| Error::new("the job has no `[cluster]`"))?;
    let role = args.role.map_or_else(|| role_of(place.rank, &cluster), Role::from);
    let leads = role == Role::Learner && place.rank == 0 && !args.follow;
    if args.explain {
        let Placement { rank, local_rank, size, hosts, .. } = &place;
        return print(
            json!({ "rank": rank, "role": role, "leads": leads, "leader": place.address(), "hosts": hosts, "local_rank": local_rank, "tasks": size }),
        );
    }
    if let Some(size) = place.size.filter(|_| args.role.is_none()) {
        cluster.actors = actors_among(size, &cluster, config.has("cluster.actors"))?.min(settings.run.envs);
    }

    // A leader's config, or a stored one, may ask for as much as the user's own does.
    let Folders { env, policy, algorithm } = settings.folders.clone();
    registry.allowed =
        Some(Vec::from_iter([env, policy, algorithm].into_iter().flatten())).filter(|folders| !folders.is_empty());
    registry.programs = if config.runs_programs(registry) { Programs::Any } else { Programs::Own };

    let (secret, tied) = secret(args.secret.as_deref().unwrap_or(Path::new("")))?;
    if !leads {
        // The limits are the user's own, so the leader's may be as high.
        let raised = json!(settings.limits)
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| json!(Limits::default())[name] != **value)
            .map(|(name, value)| format!("limits.{name}={value}"))
            .collect();
        let (device, linger) = if role == Role::Learner {
            (settings.run.device, LINGER)
        } else if settings.run.actor_device.eq_ignore_ascii_case("auto") {
            // There is no learner on an actor's node, whose device it could share.
            ("cpu".into(), Duration::ZERO)
        } else {
            (settings.run.actor_device, Duration::ZERO)
        };
        let follower = Follower {
            address: place.address(),
            secret,
            role,
            threads: args.work.threads.unwrap_or(0),
            spool: args.work.spool.clone(),
            patience: Duration::from_secs(args.work.wait),
            device: Some(device),
            local_rank: place.local_rank,
            overrides: raised,
            linger,
        };
        return follow(follower, registry, tied);
    }

    let listener = Listener {
        address: (interface(&place.leader.0), place.leader.1).into(),
        secret,
        spool: args.work.spool.clone(),
        local_rank: place.local_rank,
    };
    let signals = Signals::default();
    let options = session_options(&signals, Some(listener));
    let mut own = vec![format!("cluster.actors={}", cluster.actors)];
    own.extend(args.work.threads.map(|threads| format!("run.threads={threads}")));
    config.set(&own)?;
    let session = match args.out.as_deref().filter(|out| out.join(RunFolder::CONFIG).exists()) {
        Some(folder) => {
            config.check_same_networks(folder, registry)?;
            Session::resume(config, registry, Resumption { folder, which: Which::Last, donor: None }, options)
        }
        None => Session::begin(config, registry, NewRun { out: args.out.as_deref(), init: None }, options),
    };
    run_session(session?, &signals, tied, json)
}

fn role_of(rank: usize, cluster: &ClusterSettings) -> Role {
    match rank.checked_sub(cluster.learners) {
        None => Role::Learner,
        Some(rest) if rest < cluster.evaluators => Role::Evaluator,
        Some(_) => Role::Actor,
    }
}

/// The actors to wait for in a job of `size` tasks. If the config has `stated` their number, more may come with `join`.
fn actors_among(size: usize, cluster: &ClusterSettings, stated: bool) -> Result<usize> {
    let others = cluster.learners + cluster.evaluators;
    let few =
        || Error::new(format!("a job of {size} tasks has none left to act")).help(format!("start more than {others}"));
    if stated { Ok(cluster.actors) } else { size.checked_sub(others).filter(|&actors| actors > 0).ok_or_else(few) }
}

/// Reads the cluster's secret, and says whether it came through stdin.
fn secret(path: &Path) -> Result<(Secret, bool)> {
    if path != "-" {
        return Ok((read_secret(path)?, false));
    }
    let mut line = String::new();
    _ = std::io::stdin().read_line(&mut line);
    Ok((Secret::parse(&line)?, true))
}

/// The address to listen at: loopback if the leader's host is that, and else every interface, since a machine's own name
/// often resolves to loopback on it.
fn interface(host: &str) -> IpAddr {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => address,
        Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ if host == "localhost" => Ipv4Addr::LOCALHOST.into(),
        Ok(IpAddr::V4(_)) => Ipv4Addr::UNSPECIFIED.into(),
        // The name may lead the other nodes to either kind of address, and a socket for IPv6 takes IPv4 too.
        Err(_) if UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() => Ipv6Addr::UNSPECIFIED.into(),
        Err(_) => Ipv4Addr::UNSPECIFIED.into(),
    }
}
