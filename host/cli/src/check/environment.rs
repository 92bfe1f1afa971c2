//! The checks of an environment.

use sandlot_api::config::Resolver;
use sandlot_contract::{Error, Result};

use super::play::Subject;
use super::report::{Report, fail_if};
use super::trials::{SLOTS, difference, diverges, run, saves, speed};

pub(super) fn check(mut resolver: Resolver, report: &mut Report) -> Result<()> {
    let random = resolver.scripted_policy()?;
    let world = match resolver.worlds() {
        Ok((world, _)) => world,
        Err(error) if error.place.is_some() || error.key.is_some() => return Err(error),
        Err(error) => {
            report.claim::<()>("it has a spec", Err(error));
            return Ok(());
        }
    };
    let subject = Subject { sandbox: resolver.sandbox, world, random };
    let mut bounds = Ok(());
    let ran = run(&subject, &mut bounds);
    let Some(steps) =
        report.claim("it runs, with finite values of the right lengths and an action always allowed", ran)
    else {
        return Ok(());
    };
    report.claim("its observations keep to their spaces", bounds);
    // That is no fault, but it is also what a misspelt `has_turn` does.
    if acts_at_once(&subject, steps).is_ok_and(|at_once| at_once) {
        report.claim("all its agents act at every step, as they do where there is no `has_turn`", Ok(()));
    }
    if report.claim("a seed and some actions always give the same episode", repeats(&subject, steps)).is_some() {
        if !subject.world.choice.plugin.description.can("deterministic") {
            report.claim("other seeds give other episodes", uses_seeds(&subject, steps));
        }
        let apart = report.claim("its environments and its episodes share no state", stands_alone(&subject, steps));
        let help = "save every field that `step` reads, its generator too";
        if let Some(saved) = apart.and_then(|()| saves(&subject, steps, help).transpose()) {
            report.claim("an episode that is saved and loaded goes on the same", saved);
        }
        report.claim("an idle environment stands still", idles(&subject));
    }
    report.steps_per_second = speed(&subject).ok();
    Ok(())
}

/// Whether it is a game of several agents, none of which ever waits. An agent that has left its episode is not waiting.
fn acts_at_once(subject: &Subject, steps: u64) -> Result<bool> {
    let mut play = subject.start(0..1)?;
    let mut has_left = vec![false; play.agents().count()];
    for step in 0..steps {
        if play.agents().zip(&has_left).any(|((results, row), has_left)| !has_left && !results.has_turn(row)) {
            return Ok(false);
        }
        play.play(step)?;
        let goes_on = play.environments.results().ended().is_empty();
        for ((results, row), has_left) in play.agents().zip(&mut has_left) {
            *has_left = goes_on && (*has_left || results.terminated()[row] == 1 || results.truncated()[row] == 1);
        }
    }
    Ok(has_left.len() > 1)
}

/// Compares two instances with the same seeds. WASI gives the second other random numbers, as it would on another thread.
fn repeats(subject: &Subject, steps: u64) -> Result<()> {
    let mut other = subject.open(0..1)?;
    other.environments.reopen(1)?;
    other.reset(0)?;
    let found = diverges([&mut subject.start(0..1)?, &mut other], [0, 0], 0..steps)?;
    fail_if(
        found,
        "it is not repeatable from its seed",
        "take all randomness from the seed or the generator that `reset` is given",
    )
}

fn uses_seeds(subject: &Subject, steps: u64) -> Result<()> {
    for episode in 1..=SLOTS as u64 {
        let (mut one, mut other) = (subject.start(0..1)?, subject.open(0..1)?);
        other.reset(episode << 32)?;
        if diverges([&mut one, &mut other], [0, 0], 0..steps)?.is_some() {
            return Ok(());
        }
    }
    let help = "draw from the generator that `reset` is given, or in a tensor environment from `draw`; \
                or if nothing is left to chance, list the ability `deterministic`";
    Err(Error::new("it ignores its seeds: with the same actions, every seed gives the same episodes").help(help))
}

fn stands_alone(subject: &Subject, steps: u64) -> Result<()> {
    let help = "keep all that changes in the episode's own state, and set all of it in `reset`";
    for slot in [0, SLOTS - 1] {
        let (mut alone, mut among) = (subject.start(slot..slot + 1)?, subject.start(0..SLOTS)?);
        let found = diverges([&mut alone, &mut among], [0, slot], 0..steps)?;
        fail_if(found, "its environments share state, since one runs otherwise beside others than alone", help)?;
        alone.reset(0)?;
        let found = diverges([&mut alone, &mut subject.start(slot..slot + 1)?], [0, 0], 0..steps)?;
        fail_if(found, "its episodes share state, since one runs otherwise after others than first", help)?;
    }
    Ok(())
}

fn idles(subject: &Subject) -> Result<()> {
    let mut play = subject.start(0..2)?;
    let before = play.shown(0);
    play.environments.rest(0);
    (0..5).try_for_each(|step| play.play(step))?;
    fail_if(
        difference(&before, &play.shown(0)).map(|field| field + " changed"),
        "it steps a slot that is idle",
        "skip the slots in `idle`",
    )
}
