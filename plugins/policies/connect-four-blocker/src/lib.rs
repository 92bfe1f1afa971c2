//! An opponent for `connect-four` that looks one move ahead.

#[path = "../../../envs/connect-four/src/board.rs"]
mod board;

use sandlot_sdk::{Decision, Dtype, Error, Result, ScriptedPolicy, Space, Spec, Turn, scripted_policy};

use self::board::{COLUMNS, ROWS, cell, has_four, landing};

struct Blocker;

impl ScriptedPolicy for Blocker {
    type Options = ();

    fn open((): (), spec: Spec) -> Result<Self> {
        let is_board = |space: &Space| space.dims() == [ROWS as u32, COLUMNS as u32, 2] && space.dtype() == Dtype::F32;
        match (&spec.visible()[..], &spec.action[..]) {
            ([board], [column])
                if board.name == "board"
                    && is_board(&board.space)
                    && column.space == (Space::Discrete { n: COLUMNS as u32 }) =>
            {
                Ok(Self)
            }
            _ => Err(Error::new("it plays only `connect-four`")),
        }
    }

    fn act(&self, mut turn: Turn, decision: &mut Decision) {
        let mut discs = [0; 2];
        for (index, _) in turn.observation::<f32>("board").into_iter().enumerate().filter(|&(_, value)| value != 0.0) {
            discs[index % 2] |= cell(ROWS - 1 - index / 2 / COLUMNS, index / 2 % COLUMNS);
        }
        let columns = |wanted: &dyn Fn(u64) -> bool| {
            Vec::from_iter((0..COLUMNS).filter(|&column| landing(discs[0] | discs[1], column).is_some_and(wanted)))
        };
        let [wins, blocks] = discs.map(|own| columns(&|cell| has_four(own | cell)));
        let best =
            [wins, blocks, columns(&|_| true)].into_iter().find(|found| !found.is_empty()).expect("the board is full");
        decision.put(&[best[turn.rng.below(best.len() as u32) as usize] as i32]);
    }
}

scripted_policy!(Blocker);
