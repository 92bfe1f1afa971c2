//! Ways to play and compare environments, which the checks of environments and of wrappers share.

use std::ops::Range;
use std::time::{Duration, Instant};

use sandlot_contract::Result;

use super::play::{RandomPlay, Shown, Subject};
use super::report::fail_if;

/// The environments that a trial steps together.
pub(super) const SLOTS: usize = 8;
/// The steps of each trial, unless they take longer than `PATIENCE`.
const STEPS: u64 = 1200;
const PATIENCE: Duration = Duration::from_secs(2);
const TIMED_SLOTS: usize = 256;
const TIMED: Duration = Duration::from_millis(500);

/// Takes random actions, and returns the number of steps that there was time for.
///
/// If `bounds` holds no error yet, it is given one for the first observation that leaves its space.
pub(super) fn run(subject: &Subject, bounds: &mut Result<()>) -> Result<u64> {
    let (mut play, start) = (subject.start(0..SLOTS)?, Instant::now());
    for step in 0..STEPS {
        if bounds.is_ok() {
            *bounds = play.check_bounds().map_err(|error| error.during(format_args!("at step {step}")));
        }
        play.play(step)?;
        if start.elapsed() > PATIENCE {
            return Ok(step + 1);
        }
    }
    Ok(STEPS)
}

/// The name of the first field in which two slots differ.
pub(super) fn difference(one: &Shown, other: &Shown) -> Option<String> {
    let first = one.iter().zip(other).find(|(a, b)| a != b).map(|((field, _), _)| field.clone());
    first.or_else(|| (one.len() != other.len()).then(|| "whose turn it is".into()))
}

/// Steps two batches side by side, and compares a slot of each. Returns the first field that differs, and when.
pub(super) fn diverges(
    [one, other]: [&mut RandomPlay; 2],
    slots: [usize; 2],
    steps: Range<u64>,
) -> Result<Option<String>> {
    for step in steps.clone() {
        if let Some(field) = difference(&one.shown(slots[0]), &other.shown(slots[1])) {
            return Ok(Some(format!("{field} differs after {} steps", step - steps.start)));
        }
        one.play(step).and_then(|()| other.play(step))?;
    }
    Ok(None)
}

/// Saves an environment and its wrappers before every step, and fails if it goes on otherwise than one that is never saved.
fn saving_is_harmless(subject: &Subject, steps: u64) -> Result<()> {
    let (mut saved, mut unsaved) = (subject.start(0..1)?, subject.start(0..1)?);
    for step in 0..steps {
        saved.environments.save()?;
        saved.environments.save_wrappers()?;
        saved.play(step).and_then(|()| unsaved.play(step))?;
        fail_if(
            difference(&saved.shown(0), &unsaved.shown(0)).map(|field| format!("{field} differs at step {}", step + 1)),
            "saving changes the state, since an episode that is saved goes on otherwise than one that is not",
            "only read the state while saving it: change no field, and draw no random number",
        )?;
    }
    Ok(())
}

/// Saves some episodes with their wrappers' state, loads one into new instances, and fails if that goes on otherwise.
/// It also fails if saving alone changes an episode.
///
/// Returns `None` if the environment cannot save.
pub(super) fn saves(subject: &Subject, steps: u64, help: &str) -> Result<Option<()>> {
    if subject.start(0..1)?.environments.save()?.is_none() {
        return Ok(None);
    }
    saving_is_harmless(subject, steps / 2)?;
    for before in [3, 17, steps / 2] {
        let (mut original, mut loaded) = (subject.start(0..SLOTS)?, subject.open(SLOTS - 1..SLOTS)?);
        (0..before).try_for_each(|step| original.play(step))?;
        let Some(states) = original.environments.save()? else { return Ok(None) };
        loaded.environments.load(&original.environments.episodes()[SLOTS - 1..], &states[SLOTS - 1..])?;
        for (index, states) in original.environments.save_wrappers()?.iter().enumerate() {
            states.get(SLOTS - 1..).map_or(Ok(()), |last| loaded.environments.load_wrapper(index, last))?;
        }
        // A loaded environment shows nothing until it has stepped, so its first action is the original's.
        let actions = original.choose(before)?;
        let last = |column: &Vec<u8>| column[column.len() / SLOTS * (SLOTS - 1)..].to_vec();
        original.step(&actions)?;
        loaded.step(&actions.iter().map(|columns| columns.iter().map(last).collect()).collect())?;
        let found = diverges([&mut original, &mut loaded], [SLOTS - 1, 0], before + 1..before + 1 + steps / 2)?;
        fail_if(found, "an episode that is saved and loaded goes on otherwise", help)?;
    }
    Ok(Some(()))
}

/// The steps a second, counting only the time in the environment and its wrappers.
pub(super) fn speed(subject: &Subject) -> Result<f64> {
    let slots = subject.world.spec.max_slots.map_or(TIMED_SLOTS, |most| most.clamp(SLOTS, TIMED_SLOTS));
    let (mut play, start, mut busy, mut steps) = (subject.start(0..slots)?, Instant::now(), Duration::ZERO, 0);
    while start.elapsed() < TIMED {
        let (actions, before) = (play.choose(steps)?, Instant::now());
        play.step(&actions)?;
        (busy, steps) = (busy + before.elapsed(), steps + 1);
    }
    Ok((steps * slots as u64) as f64 / busy.as_secs_f64())
}
