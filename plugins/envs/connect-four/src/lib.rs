//! Connect Four. The winner gets 1 and the loser −1; a full board is a draw.

mod board;

use sandlot_sdk::{
    Actions, Canvas, Dtype, Game, GameSpec, Group, Observation, Part, Result, Space, Spec, Start, Step, game,
};
use serde::{Deserialize, Serialize};

use self::board::{COLUMNS, ROWS, cell, has_four, landing};

#[derive(Serialize, Deserialize)]
struct ConnectFour {
    /// Each player's. The first moves first.
    discs: [u64; 2],
}

impl ConnectFour {
    fn taken(&self) -> u64 {
        self.discs[0] | self.discs[1]
    }

    fn mover(&self) -> usize {
        self.taken().count_ones() as usize % 2
    }
}

impl Game for ConnectFour {
    type Options = ();
    const ABILITIES: &[&str] = &["deterministic"];

    fn spec((): &()) -> Result<GameSpec> {
        let shape = vec![ROWS as u32, COLUMNS as u32, 2];
        let board =
            Part::new("board", Space::Box { dtype: Dtype::F32, shape, low: vec![Some(0.0)], high: vec![Some(1.0)] });
        let column = Part::new("column", Space::Discrete { n: COLUMNS as u32 }).masked();
        Ok(GameSpec::new(vec![Group::new("player", &[0, 1], Spec::of_parts(vec![board], vec![column]))]))
    }

    fn reset((): &(), _: Start) -> Self {
        Self { discs: [0; 2] }
    }

    fn has_turn(&self, player: usize) -> bool {
        player == self.mover()
    }

    /// From the top row down. Each cell has the player's own disc, and then the other's.
    fn observe(&self, (): &(), player: usize, observation: &mut Observation) {
        let board: [f32; ROWS * COLUMNS * 2] = std::array::from_fn(|index| {
            let (row, column) = (ROWS - 1 - index / 2 / COLUMNS, index / 2 % COLUMNS);
            (self.discs[(player + index) % 2] & cell(row, column) != 0).into()
        });
        observation.put(&board);
        observation.mask(&std::array::from_fn::<_, COLUMNS, _>(|column| landing(self.taken(), column).is_some()));
    }

    fn render(&self, _: &()) -> Option<Canvas> {
        let mut canvas = Canvas::new(280, [0.0, 0.0], [COLUMNS as f64, ROWS as f64]);
        canvas.rectangle([0.0, 0.0], [COLUMNS as f64, ROWS as f64], Canvas::INK);
        for (column, row) in (0..COLUMNS).flat_map(|column| (0..ROWS).map(move |row| (column, row))) {
            let owner = self.discs.iter().position(|discs| discs & cell(row, column) != 0);
            canvas.disc(
                [column as f64 + 0.5, row as f64 + 0.5],
                0.42,
                owner.map_or(Canvas::PAPER, |player| [Canvas::BLUE, Canvas::ORANGE][player]),
            );
        }
        Some(canvas)
    }

    fn step(&mut self, (): &(), actions: Actions, steps: &mut [Step]) {
        let mover = self.mover();
        self.discs[mover] |= landing(self.taken(), actions.of(mover).choice()).expect("full columns are masked");
        let won = has_four(self.discs[mover]);
        if won || self.taken().count_ones() as usize == ROWS * COLUMNS {
            steps[mover] = Step::reward(won.into()).terminated(true);
            steps[1 - mover] = Step::reward(0.0 - f64::from(won)).terminated(true);
        }
    }
}

game!(ConnectFour, saves_state);
