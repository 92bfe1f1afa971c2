//! `connect-four` as a tensor game. The winner gets 1 and the loser −1; a full board is a draw.

use sandlot_sdk::{
    Canvas, Dtype, GameSpec, Group, Part, Result, Space, Spec, Tensor, TensorGame, TensorStep, TensorView, tensor_game,
    tensor_state,
};

const ROWS: u32 = 6;
const COLUMNS: u32 = 7;
const CELLS: u32 = ROWS * COLUMNS;
/// How each player's discs are marked on the board. The first player moves first.
const SIDES: [f64; 2] = [1.0, -1.0];

tensor_state! {
    struct ConnectFour {
        /// `[ROWS, COLUMNS]`, from the top row down: the side of each cell's disc, or 0.
        board,
        /// The side whose turn it is.
        mover,
    }
}

/// `[CELLS, lines]`: for each line of four cells, 1 at those cells.
fn lines_of_four() -> Tensor {
    let cell = |row: i32, column: i32| {
        let is_on_board = (0..ROWS as i32).contains(&row) && (0..COLUMNS as i32).contains(&column);
        is_on_board.then(|| row as u32 * COLUMNS + column as u32)
    };
    let from = |start: u32| {
        let (row, column) = ((start / COLUMNS) as i32, (start % COLUMNS) as i32);
        let line = move |(down, right): (i32, i32)| (0..4).map(|i| cell(row + i * down, column + i * right)).collect();
        [(0, 1), (1, 0), (1, 1), (1, -1)].into_iter().filter_map(line)
    };
    let lines: Vec<Vec<u32>> = (0..CELLS).flat_map(from).collect();
    let members = (0..CELLS).flat_map(|cell| lines.iter().map(move |line| f32::from(line.contains(&cell))));
    Tensor::constant(&[CELLS, lines.len() as u32], &Vec::from_iter(members))
}

impl TensorGame for ConnectFour {
    type Options = ();
    const ABILITIES: &[&str] = &["deterministic"];

    fn spec((): &()) -> Result<GameSpec> {
        let cells = Space::Box {
            dtype: Dtype::F32,
            shape: vec![ROWS, COLUMNS, 2],
            low: vec![Some(0.0)],
            high: vec![Some(1.0)],
        };
        let (board, column) = (Part::new("board", cells), Part::new("column", Space::Discrete { n: COLUMNS }).masked());
        Ok(GameSpec::new(vec![Group::new("player", &[0, 1], Spec::of_parts(vec![board], vec![column]))]))
    }

    fn reset((): &()) -> Self {
        Self { board: Tensor::constant(&[ROWS, COLUMNS], &[0.0; CELLS as usize]), mover: SIDES[0].into() }
    }

    fn has_turn(&self, player: usize) -> Tensor {
        self.mover.equal(SIDES[player])
    }

    /// Each cell has the player's own disc, and then the other's.
    fn observe(&self, (): &(), player: usize, view: &mut TensorView) {
        let sides = Tensor::constant(&[2], &[SIDES[player] as f32, -SIDES[player] as f32]);
        view.put(&[self.board.reshape(&[ROWS, COLUMNS, 1]).equal(sides)]);
        view.mask(&[self.board.slice(0, 0, 1).equal(0.0).flatten()]);
    }

    fn step(&mut self, (): &(), actions: &[Vec<Tensor>]) -> Vec<TensorStep> {
        let column = self.has_turn(0).select(actions[0][0], actions[1][0]).one_hot(COLUMNS);
        let free = self.board.equal(0.0).sum_along(0);
        let row = ((free * column).sum_along(0) - 1.0).one_hot(ROWS).reshape(&[ROWS, 1]);
        self.board += self.mover * row * column;

        let in_line = self.board.equal(self.mover).flatten().linear(lines_of_four(), None);
        let won = in_line.max_along(0).equal(4.0);
        let over = won.max(free.sum_along(0).equal(1.0));
        let steps = SIDES.map(|side| TensorStep::reward(won.select(side * self.mover, 0.0)).terminated(over));
        self.mover = -self.mover;
        steps.into()
    }

    fn render(state: &ConnectFour<Vec<f64>>, (): &()) -> Option<Canvas> {
        let corner = [COLUMNS.into(), ROWS.into()];
        let mut canvas = Canvas::new(280, [0.0, 0.0], corner);
        canvas.rectangle([0.0, 0.0], corner, Canvas::INK);
        for (cell, disc) in (0..CELLS).zip(&state.board) {
            let centre = [f64::from(cell % COLUMNS) + 0.5, f64::from(ROWS - cell / COLUMNS) - 0.5];
            let player = SIDES.iter().position(|side| side == disc);
            canvas.disc(centre, 0.42, player.map_or(Canvas::PAPER, |player| [Canvas::BLUE, Canvas::ORANGE][player]));
        }
        Some(canvas)
    }
}

tensor_game!(ConnectFour);
