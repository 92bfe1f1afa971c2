//! The acting programs of `alphazero` and `muzero` on given positions, against the scalar search and against the rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandlot_sandbox::Recording;
use sandlot_tensor::random::Key;
use sandlot_tensor::{Device, Dtype, Engine, Gpu, Pass, Role, Team, Workload};

use super::Weights;
use super::scalar::{Budget, Position, Step, range, search, softmax};
use crate::connect_four::{Grid, has_four, seen_by};
use crate::rig::{RAW, assert_close, job};

/// The key of the acting program's random numbers.
const KEY: Key = Key([1, 2]);

/// Each of the acting program's inputs or outputs for one row, by its column.
type Row = BTreeMap<String, Vec<f64>>;

fn row<const N: usize>(columns: [(&str, Vec<f64>); N]) -> Row {
    columns.into_iter().map(|(name, values)| (name.into(), values)).collect()
}

fn cpu() -> Device {
    Device::Cpu(Team::new(2))
}

fn gpu() -> Device {
    Device::Gpu(Arc::new(Gpu::open(0).expect("the tests need a Vulkan driver")))
}

/// An acting program, with its variables.
struct Agent {
    recording: Arc<Recording>,
    state: Vec<f32>,
}

impl Agent {
    fn untrained(config: &str) -> Self {
        let (_, recording) = job(&Vec::from_iter(config.split_whitespace())).record(0).unwrap();
        Self { state: recording.graph.initial_state(Key::new(1)), recording }
    }

    /// An agent with one hidden layer in each network, whose random weights give it strong opinions.
    fn opinionated(config: &str, Budget { simulations, considered, depth }: Budget) -> Self {
        let mut agent = Self::untrained(&format!(
            "{config} {RAW} policy.hidden=[8] policy.activation=relu algorithm.gamma=0.9 \
             algorithm.simulations={simulations} algorithm.considered={considered} algorithm.depth={depth}"
        ));
        let parameters = agent.recording.graph.variables().iter().filter(|info| info.role == Role::Parameter);
        for index in parameters.flat_map(|info| info.range.clone()) {
            agent.state[index] = 0.3 * Key::new(2).normal(index as u32);
        }
        agent
    }

    fn weights(&self) -> Weights {
        let variables = self.recording.graph.variables().iter();
        Weights(variables.map(|info| (info.name.clone(), self.state[info.range.clone()].to_vec())).collect())
    }

    fn act(&self, device: &Device, rows: &[Row], exploring: bool) -> Vec<Row> {
        let Recording { graph, acting, .. } = &*self.recording;
        let workload = Workload { programs: &[*acting], time: 1, batch: rows.len(), exploring, valid: None };
        let mut engine = Engine::new(device, graph, workload).unwrap();
        engine.write(0, &self.state).unwrap();
        for column in engine.inputs().to_vec() {
            let spec = graph.column_spec(column);
            let bytes = rows.iter().flat_map(|row| &row[&spec.name]).flat_map(|&value| match spec.dtype {
                Dtype::U8 => vec![value as u8],
                _ => (value as f32).to_le_bytes().to_vec(),
            });
            engine.table_mut().values(column).copy_from_slice(&Vec::from_iter(bytes));
        }
        engine.upload().unwrap();
        engine.run(*acting, Pass { key: KEY, shuffle: false, first_row: 0 }).unwrap();
        engine.download().unwrap();
        let output = |row: usize, column| {
            let (spec, words) = (graph.column_spec(column), engine.table().row(column, row).as_chunks::<4>().0);
            let number = |&word: &[u8; 4]| match spec.dtype {
                Dtype::I32 => f64::from(i32::from_le_bytes(word)),
                _ => f32::from_le_bytes(word).into(),
            };
            let name = if spec.name.starts_with("action.") { "action" } else { &spec.name };
            (name.to_owned(), words.iter().map(number).collect())
        };
        (0..rows.len()).map(|row| graph.writes(*acting).unwrap().map(|column| output(row, column)).collect()).collect()
    }

    /// Checks each row against the scalar search from its root. A row in which that meets a near tie is left out.
    fn assert_matches<S>(
        &self,
        (device, budget, exploring): (Device, Budget, bool),
        rows: &[Row],
        root: impl Fn(usize) -> Position<S>,
        model: impl Fn(&S, usize) -> Step<S>,
    ) {
        let mut compared = 0;
        for (number, found) in self.act(&device, rows, exploring).iter().enumerate() {
            let gumbel = |action| -(-f64::from(KEY.at(0).uniform(number as u32, action as u32)).ln()).ln();
            let root = root(number);
            let noise =
                Vec::from_iter((0..root.logits.len()).map(|action| if exploring { gumbel(action) } else { 0.0 }));
            let expected = search(budget, root, &noise, &model);
            if expected.closest_call > 1e-4 {
                let what = format!("{budget:?}, row {number}");
                assert_eq!(found["search_visits"], expected.visits, "{what}");
                assert_eq!(found["action"], [expected.action as f64], "{what}");
                assert_close(found["search_policy"].clone(), &expected.policy, 1e-3, &what);
                assert_close(found["search_value"].clone(), &[expected.value], 1e-3, &what);
                compared += 1;
            }
        }
        assert!(4 * compared >= 3 * rows.len(), "{budget:?}: only {compared} of {} rows", rows.len());
    }
}

fn masked(logits: Vec<f64>, mask: &[f64]) -> Vec<f64> {
    logits.into_iter().zip(mask).map(|(logit, allowed)| logit + allowed.ln()).collect()
}

/// A position of Connect Four.
#[derive(Clone, Copy, Default)]
struct Board {
    grid: Grid,
    mover: usize,
}

impl Board {
    fn open_columns(self) -> Vec<usize> {
        (0..7).filter(|&column| self.grid[0][column].is_none()).collect()
    }

    fn mask(self) -> Vec<f64> {
        self.grid[0].iter().map(|cell| f64::from(cell.is_none())).collect()
    }

    fn after(mut self, column: usize) -> Self {
        self.grid.iter_mut().rfind(|row| row[column].is_none()).unwrap()[column] = Some(self.mover);
        Self { mover: 1 - self.mover, ..self }
    }

    fn is_lost(self) -> bool {
        has_four(&self.grid, 1 - self.mover)
    }

    fn is_over(self) -> bool {
        self.is_lost() || self.open_columns().is_empty()
    }

    fn wins(self) -> Vec<usize> {
        self.open_columns().into_iter().filter(|&column| self.after(column).is_lost()).collect()
    }

    /// The environment's state is its own fields, the count of steps, and a flag for each player that is out.
    fn row(self) -> Row {
        let side = |player: usize| 1.0 - 2.0 * player as f64;
        let cells = self.grid.iter().flatten().map(|cell| cell.map_or(0.0, side));
        let state = cells.chain([side(self.mover), 0.0, 0.0, 0.0]).collect();
        row([("obs.board", seen_by(&self.grid, self.mover)), ("mask.column", self.mask()), ("obs.env-state", state)])
    }

    /// The positions of a random game in which a player has to move. A `long` game avoids winning while it can.
    fn of_game(seed: u64, long: bool) -> Vec<Self> {
        let next = |board: &Self| {
            let (mut columns, wins) = (board.open_columns(), board.wins());
            if long && wins.len() < columns.len() {
                columns.retain(|column| !wins.contains(column));
            }
            let draw = Key::new(seed).at(board.grid.iter().flatten().flatten().count() as u64).bits();
            Some(board.after(columns[draw as usize % columns.len()])).filter(|next| !next.is_over())
        };
        std::iter::successors(Some(Self::default()), next).collect()
    }
}

#[test]
fn a_search_of_a_game_matches_the_scalar_one() {
    let boards = [Board::of_game(1, true), Board::of_game(2, true)].concat();
    assert!([1, 2, 7].iter().all(|&count| boards.iter().any(|board| board.open_columns().len() == count)));
    let rows = Vec::from_iter(boards.iter().map(|board| board.row()));
    for (device, [simulations, considered, depth], exploring) in [
        (cpu(), [40, 16, 16], true),
        (cpu(), [25, 4, 2], false),
        (cpu(), [5, 16, 1], true),
        (cpu(), [0, 16, 16], false),
        (gpu(), [20, 5, 3], true),
    ] {
        let budget = Budget { simulations, considered, depth };
        let agent =
            Agent::opinionated("env.plugin=tensor-connect-four algorithm.plugin=alphazero algorithm.epsilon=0", budget);
        let weights = agent.weights();
        // A state also counts the moves since the root, since only the searching player's turns are discounted.
        let position = |board: Board, moves: usize| {
            let [logits, value] = weights.heads("policy", ["logits", "value"], &seen_by(&board.grid, board.mover));
            Position { state: (board, moves), logits: masked(logits, &board.mask()), value: value[0] }
        };
        let model = |&(board, moves): &(Board, usize), column| {
            let board = board.after(column);
            let discount = if board.is_over() { 0.0 } else { [-1.0, -0.9][moves % 2] };
            Step { reward: board.is_lost().into(), discount, ends: board.is_over(), next: position(board, moves + 1) }
        };
        agent.assert_matches((device, budget, exploring), &rows, |number| position(boards[number], 0), model);
    }
}

/// A step of CartPole. The state's last number counts the steps.
fn push_cart([x, speed, angle, spin, steps]: [f64; 5], action: usize) -> [f64; 5] {
    let push = ([-10.0, 10.0][action] + 0.05 * spin * spin * angle.sin()) / 1.1;
    let turn = (9.8 * angle.sin() - angle.cos() * push) / (0.5 * (4.0 / 3.0 - angle.cos().powi(2) / 11.0));
    let acceleration = push - 0.05 * turn * angle.cos() / 1.1;
    [x + 0.02 * speed, speed + 0.02 * acceleration, angle + 0.02 * spin, spin + 0.02 * turn, steps + 1.0]
}

#[test]
fn a_search_bootstraps_at_the_time_limit_and_not_after_a_fall() {
    let budget = Budget { simulations: 24, considered: 2, depth: 16 };
    let agent = Agent::opinionated("env.plugin=tensor-cartpole env.time_limit=6 algorithm.plugin=alphazero", budget);
    let start = |number: u32| {
        let near_zero = |entry, bound: f64| bound * (2.0 * f64::from(Key::new(3).uniform(number, entry)) - 1.0);
        [near_zero(0, 2.0), near_zero(1, 1.0), near_zero(2, 0.2), near_zero(3, 2.0), f64::from(number % 6)]
    };
    let rows = (0..48).map(start).map(|state| row([("obs.obs", state[..4].into()), ("obs.env-state", state.into())]));
    let weights = agent.weights();
    let position = |state: [f64; 5]| {
        let [logits, value] = weights.heads("policy", ["logits", "value"], &state[..4]);
        Position { state, logits, value: value[0] }
    };
    let model = |&state: &[f64; 5], action| {
        let next @ [x, _, angle, _, steps] = push_cart(state, action);
        let fell = x.abs() > 2.4 || angle.abs() > 12f64.to_radians();
        Step { reward: 1.0, discount: if fell { 0.0 } else { 0.9 }, ends: fell || steps == 6.0, next: position(next) }
    };
    agent.assert_matches((cpu(), budget, true), &Vec::from_iter(rows), |number| position(start(number as u32)), model);
}

#[test]
fn a_search_of_a_learned_model_matches_the_scalar_one() {
    let config = "env.plugin=probe-env env.task=counting env.masked=true algorithm.plugin=muzero \
                  algorithm.state_size=5 algorithm.hidden=[8] algorithm.support=3";
    let observed = |number: u32| {
        let seen = (0..3).map(|entry| Key::new(entry).normal(number).into());
        let mask = (0..4).map(|action| f64::from((number % 15 + 1) >> action & 1));
        row([("obs.obs", seen.collect()), ("mask.action", mask.collect())])
    };
    let rows = Vec::from_iter((0..45).map(observed));
    let rescale = |state: Vec<f64>| {
        let (least, most) = range(&state);
        Vec::from_iter(state.iter().map(|x| (x - least) / (most - least)))
    };
    let decode = |logits: Vec<f64>| {
        let h: f64 = softmax(logits).iter().zip(-3..=3).map(|(chance, bin)| chance * f64::from(bin)).sum();
        h.signum() * ((h.abs() + 1.0).powi(2) - 1.0)
    };
    for (device, simulations, depth) in [(cpu(), 30, 16), (gpu(), 12, 3)] {
        let budget = Budget { simulations, considered: 16, depth };
        let agent = Agent::opinionated(config, budget);
        let weights = agent.weights();
        let position = |state: Vec<f64>, mask: &[f64]| {
            let state = rescale(state);
            let [logits, value] = weights.heads("prediction", ["logits", "value"], &state);
            Position { state, logits: masked(logits, mask), value: decode(value) }
        };
        let root = |number: usize| {
            let [state] = weights.heads("representation", ["state"], &rows[number]["obs.obs"]);
            position(state, &rows[number]["mask.action"])
        };
        let model = |state: &Vec<f64>, action: usize| {
            let inputs = Vec::from_iter(state.iter().copied().chain((0..4).map(|choice| f64::from(choice == action))));
            let [next, reward] = weights.heads("dynamics", ["state", "reward"], &inputs);
            Step { reward: decode(reward), discount: 0.9, ends: false, next: position(next, &[1.0; 4]) }
        };
        agent.assert_matches((device, budget, true), &rows, root, model);
    }
}

/// With 256 simulations, the first phase of halving tries each of the 7 answers to each of the 7 moves.
#[test]
fn an_untrained_search_takes_a_win_in_one_and_blocks_a_loss_in_one() {
    let agent = Agent::untrained("env.plugin=tensor-connect-four algorithm.plugin=alphazero algorithm.simulations=256");
    let boards = Vec::from_iter((0..40).flat_map(|seed| Board::of_game(seed, false)));
    let wins = boards.iter().map(|&board| (board, board.wins())).filter(|(_, wins)| !wins.is_empty());
    let blocks = boards.iter().filter_map(|&board| {
        let threats = Board { mover: 1 - board.mover, ..board }.wins();
        let can_block = board.wins().is_empty() && threats.len() == 1 && board.after(threats[0]).wins().is_empty();
        can_block.then_some((board, threats))
    });
    for cases in [Vec::from_iter(wins), Vec::from_iter(blocks)] {
        assert!(cases.len() >= 40, "{}", cases.len());
        let rows = Vec::from_iter(cases.iter().map(|(board, _)| board.row()));
        for ((board, right), found) in cases.iter().zip(agent.act(&cpu(), &rows, false)) {
            assert!(right.contains(&(found["action"][0] as usize)), "{:?}: {right:?}, {found:?}", board.grid);
        }
    }
}
