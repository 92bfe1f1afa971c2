//! Environments for the tests. None is embedded in the binary.

use std::collections::BTreeMap;

use sandlot_sdk::{
    Action, Dtype, Environment, Error, Live, Observation, Part, Result, Rng, Space, Spec, Start, Step, environment,
    options,
};
use serde::{Deserialize, Serialize};

options! {
    struct Options {
        /// `constant` pays `reward` for nothing; `counting` shows its episode, its step and the last action; `match`
        /// pays for each part of the action that matches a cue; `bounds` checks its actions; `integers` takes a box of them;
        /// `picture` shows its step as an image and as a number; `dial` is `constant` with a bounded box.
        task: String = "constant", ["constant", "counting", "match", "bounds", "integers", "picture", "dial"];
        /// What a step of `constant` pays.
        reward: Live = 1.0;
        /// The most steps in an episode. In `counting` each episode draws its own.
        length: u32 = 5, 1..;
        /// How an episode ends.
        ending: String = "truncated", ["truncated", "terminated", "either"];
        /// In `match` and `counting`: whether some choices are masked.
        masked: bool = false;
        /// What goes wrong.
        fault: String = "none",
            ["none", "nan-obs", "nan-reward", "huge-reward", "empty-mask", "short", "wrong-type", "unsaveable", "unloadable", "panic", "spin", "sleep", "hog", "print",
             "recurse", "flood", "files", "socket", "handles", "peek"];
        /// The steps that an instance takes, over all its slots, before the fault.
        fault_after: u32 = 0;
        /// If not 0, the fault strikes instead at the last step of one episode in so many.
        fault_one_in: u32 = 0;
        /// The port on this machine that `socket` tries.
        port: u32 = 0;
        /// Rounds of idle arithmetic in each step, to make it slow.
        work: u32 = 0;
        /// The most slots in an instance; 0 for any number.
        max_slots: u32 = 0;
    }
}

const SIZES: [u32; 2] = [3, 2];
const LOW: [f64; 4] = [10.0, f64::NEG_INFINITY, 0.0, f64::NEG_INFINITY];
const HIGH: [f64; 4] = [14.0, f64::INFINITY, f64::INFINITY, -1.0];

thread_local!(static STEPS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

#[derive(Serialize, Deserialize)]
struct Probe {
    rng: Rng,
    id: u32,
    length: u32,
    step: u32,
    cue: u32,
    last_action: f32,
    /// JSON has no such keys, and cannot read back an infinity.
    notes: (BTreeMap<(u8, u8), u8>, f32),
    #[serde(skip)]
    faulty: bool,
}

impl Environment for Probe {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let spec = match options.task.as_str() {
            "match" => {
                let part =
                    |name, space| if options.masked { Part::new(name, space).masked() } else { Part::new(name, space) };
                let observation = vec![
                    Part::new("cue", Space::Discrete { n: 3 }),
                    Part::new("hint", Space::image(1, 2, 1)).critic_only(),
                ];
                let action = vec![
                    part("one", Space::Discrete { n: 3 }),
                    part("several", Space::MultiDiscrete { sizes: SIZES.into() }),
                    part("switches", Space::MultiBinary { n: 3 }),
                    Part::new("dial", Space::between(&[0.0], &[4.0])),
                ];
                Spec::of_parts(observation, action)
            }
            task if options.masked && task != "counting" => {
                return Err(Error::new("this task has no masks").in_option("masked"));
            }
            "counting" if options.masked => Spec::of_parts(
                vec![Part::new("obs", Space::unbounded(&[3]))],
                vec![Part::new("action", Space::Discrete { n: 4 }).masked()],
            ),
            "dial" => Spec::new(Space::unbounded(&[3]), Space::between(&[0.0, -3.0], &[4.0, -1.0])),
            "picture" => {
                let observation =
                    vec![Part::new("picture", Space::image(5, 4, 2)), Part::new("step", Space::unbounded(&[1]))];
                Spec::of_parts(observation, vec![Part::new("action", Space::Discrete { n: 4 })])
            }
            "bounds" => Spec::new(Space::unbounded(&[3]), Space::between(&LOW, &HIGH)),
            "integers" => {
                let action =
                    Space::Box { dtype: Dtype::I32, shape: vec![2], low: vec![Some(-2.0)], high: vec![Some(2.0)] };
                Spec::new(Space::unbounded(&[3]), action)
            }
            _ => Spec::new(Space::unbounded(&[3]), Space::Discrete { n: 4 }),
        }
        .metrics(&["last_action"]);
        Ok(if options.max_slots > 0 { spec.max_slots(options.max_slots) } else { spec })
    }

    fn reset(options: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let length = if options.task == "counting" { 1 + rng.below(options.length) } else { options.length };
        Self {
            id: rng.below(1 << 24),
            cue: rng.below(3),
            rng,
            length,
            step: 0,
            last_action: -1.0,
            notes: Default::default(),
            faulty: false,
        }
    }

    fn observe(&self, options: &Options, observation: &mut Observation) {
        let fault = if self.faulty { options.fault.as_str() } else { "none" };
        match (options.task.as_str(), fault) {
            (_, "nan-obs") => observation.put(&[0.0, f32::NAN, 0.0]),
            (_, "wrong-type") => observation.put(&[1, 2, 3]),
            (_, "short") => observation.put(&[0f32]),
            ("counting", _) => {
                observation.put(&[self.id as f32, self.step as f32, self.last_action]);
                if options.masked {
                    observation.mask(&[0, 1, 2, 3].map(|choice| choice != self.step % 4));
                }
            }
            ("picture", _) => {
                observation.put(&Vec::from_iter((0..40).map(|entry| (50 * self.step + entry) as u8)));
                observation.put(&[self.step as f32]);
            }
            ("match", _) => {
                observation.put(&[self.cue as i32]);
                observation.put(&[self.cue as u8, 255]);
                if options.masked {
                    let three = [0, 1, 2].map(|choice| choice != self.forbidden() && fault != "empty-mask");
                    observation.mask(&three);
                    observation.mask(&[three[0], three[1], three[2], true, true]);
                    observation.mask(&three);
                }
            }
            _ => observation.put(&[1f32, 0.5, -0.5]),
        }
    }

    fn step(&mut self, options: &Options, action: Action) -> Step {
        self.faulty = match options.fault_one_in {
            0 => STEPS.replace(STEPS.get() + 1) >= options.fault_after,
            count => self.id.is_multiple_of(count) && self.step + 1 == self.length,
        };
        let reward = match options.task.as_str() {
            "match" => self.matches(options, action),
            "bounds" => {
                let values = action.values::<f32>();
                let within = (0..4).all(|i| values[i].is_finite() && (LOW[i]..=HIGH[i]).contains(&values[i].into()));
                assert!(within, "{values:?} is out of bounds");
                self.last_action = values[0];
                -f64::from(values[0] - 13.0).abs()
            }
            "counting" => {
                assert!(!options.masked || action.choice() as u32 != self.step % 4, "a masked action was chosen");
                self.last_action = action.choice() as f32;
                self.rng.uniform(-1.0..1.0)
            }
            _ => options.reward.get(),
        };
        self.step += 1;
        std::hint::black_box((0..options.work).fold(1.0, |x: f64, _| (x + 1.0).sqrt()));
        self.notes.0.extend((options.fault == "unsaveable").then_some(((0, 0), 0)));
        self.notes.1 = if options.fault == "unloadable" { f32::INFINITY } else { 0.0 };
        let reward = if self.faulty { misbehave(options, reward) } else { reward };
        let terminates = options.ending == "terminated" || options.ending == "either" && self.id.is_multiple_of(2);
        let ended = self.step == self.length;
        Step::reward(reward).terminated(ended && terminates).truncated(ended && !terminates)
    }

    fn metrics(&self) -> Vec<f32> {
        vec![self.last_action]
    }
}

impl Probe {
    fn forbidden(&self) -> u32 {
        (self.cue + 1) % 3
    }

    /// At most 4: one for each part.
    fn matches(&mut self, options: &Options, action: Action) -> f64 {
        let (one, several, switches) =
            (action.choice() as u32, action.part(1).values::<i32>(), action.part(2).values::<i32>());
        let forbidden = self.forbidden();
        let allowed = one != forbidden && several[0] != forbidden as i32 && switches[forbidden as usize] == 0;
        assert!(allowed || !options.masked, "a masked action was chosen");
        let cue = self.cue;
        self.cue = self.rng.below(3);
        let hits =
            [one == cue, several == [cue as i32, cue as i32 % 2], switches == [0, 1, 2].map(|i| i32::from(i == cue))];
        let miss = (action.part(3).values::<f32>()[0] - (cue + 1) as f32).abs();
        hits.into_iter().map(f64::from).sum::<f64>() + 1.0 - f64::from(miss)
    }
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if std::hint::black_box(true) { std::hint::black_box(recurse(depth + 1)) + 1 } else { depth }
}

#[inline(never)]
fn misbehave(options: &Options, reward: f64) -> f64 {
    match options.fault.as_str() {
        "recurse" => _ = recurse(0),
        "flood" => loop {
            println!("{}", "x".repeat(5000));
        },
        "files" => {
            let read = ["/data/level", "/data/../secret", "/data/link", "secret"]
                .map(|path| std::fs::read_to_string(path).ok());
            panic!(
                "read {read:?}, wrote {}",
                std::fs::write("/data/new", "x").or(std::fs::write("/data/level", "x")).is_ok()
            );
        }
        "socket" => panic!(
            "{}",
            std::net::TcpStream::connect(("127.0.0.1", options.port as u16)).map_or("refused", |_| "connected")
        ),
        "handles" => loop {
            std::mem::forget(std::fs::File::open("/data/level"));
        },
        "peek" => {
            let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
            panic!(
                "{} variables, {} arguments, time {time}, random {random}",
                std::env::vars().count(),
                std::env::args().count()
            );
        }
        "nan-reward" => return f64::NAN,
        "huge-reward" => return 3e38,
        "panic" => panic!("the probe gave up"),
        "spin" => while std::hint::black_box(true) {},
        "sleep" => std::thread::sleep(std::time::Duration::from_secs(1_000_000)),
        "hog" => loop {
            std::hint::black_box(vec![0u8; 16 << 20].leak());
        },
        "print" => println!("the probe \x1b[31msays hello"),
        _ => {}
    }
    reward
}

environment!(Probe, saves_state);
