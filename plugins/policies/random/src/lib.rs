//! Acts at random, whatever the temperature: the score that any learner must beat.

use sandlot_sdk::{Decision, Dtype, Part, Result, Rng, ScriptedPolicy, Space, Spec, Turn, scripted_policy};

struct Random(Vec<Part>);

impl ScriptedPolicy for Random {
    type Options = ();

    fn open((): (), spec: Spec) -> Result<Self> {
        Ok(Self(spec.action))
    }

    fn act(&self, mut turn: Turn, decision: &mut Decision) {
        for part in &self.0 {
            let mask = turn.mask(&part.name);
            let mut allowed = (0..).map(|index| mask.is_none_or(|mask| mask[index] != 0));
            let (rng, bounds) = (&mut turn.rng, part.space.bounds().into_iter());
            match &part.space {
                Space::Discrete { n } => decision.put(&[choose(rng, *n, &mut allowed)]),
                Space::MultiDiscrete { sizes } => {
                    decision.put(&Vec::from_iter(sizes.iter().map(|&n| choose(rng, n, &mut allowed))));
                }
                Space::MultiBinary { n } => {
                    decision.put(&Vec::from_iter(allowed.take(*n as usize).map(|on| i32::from(on && rng.chance(0.5)))));
                }
                space => match space.dtype() {
                    Dtype::I32 => decision.put(&Vec::from_iter(bounds.map(|bounds| whole(rng, bounds) as i32))),
                    Dtype::U8 => decision.put(&Vec::from_iter(bounds.map(|bounds| whole(rng, bounds) as u8))),
                    _ => decision.put(&Vec::from_iter(bounds.map(|bounds| real(rng, bounds) as f32))),
                },
            }
        }
    }
}

/// One of the next `n` choices that is allowed.
fn choose(rng: &mut Rng, n: u32, allowed: &mut impl Iterator<Item = bool>) -> i32 {
    let choices: Vec<_> = (0..n as i32).zip(allowed).filter_map(|(choice, on)| on.then_some(choice)).collect();
    choices[rng.below(choices.len() as u32) as usize]
}

/// Uniform between finite bounds; otherwise normal, folded at the bound that there is.
fn real(rng: &mut Rng, (low, high): (f64, f64)) -> f64 {
    match (low.is_finite(), high.is_finite()) {
        (true, true) => rng.uniform(low..high),
        (true, false) => low + rng.normal().abs(),
        (false, true) => high - rng.normal().abs(),
        (false, false) => rng.normal(),
    }
}

fn whole(rng: &mut Rng, (low, high): (f64, f64)) -> f64 {
    real(rng, (low, high + 1.0)).floor().min(high)
}

scripted_policy!(Random);
