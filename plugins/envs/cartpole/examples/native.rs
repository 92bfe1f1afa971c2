//! Prints the steps a second of this plugin's source, built for the machine. `benches/speed` compares the component with it.

#[path = "../src/cartpole.rs"]
mod cartpole;

use std::time::Instant;

use sandlot_sdk::export::Native;
use sandlot_sdk::{Result, Rng};

const COUNT: usize = 256;
const CALLS: usize = 100_000;

fn main() -> Result<()> {
    let (mut native, mut rng) =
        (Native::<cartpole::CartPole<true>>::new(r#"{"time_limit": 500}"#, COUNT)?, Rng::new(1));
    let mut column = || (0..COUNT).flat_map(|_| i32::from(rng.uniform(0.0..1.0) < 0.5).to_le_bytes()).collect();
    let actions: Vec<[Vec<u8>; 1]> = (0..1000).map(|_| [column()]).collect();
    let start = Instant::now();
    actions.iter().cycle().take(CALLS).try_for_each(|actions| native.step(actions))?;
    println!(r#"{{"steps_per_second": {}}}"#, (COUNT * CALLS) as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
