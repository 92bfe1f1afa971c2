//! Connect Four against a plain grid, and its scripted opponents.

use crate::rig::{Desk, lines, number, numbers};

pub type Grid = [[Option<usize>; 7]; 6];

pub fn has_four(grid: &Grid, player: usize) -> bool {
    let own = |row: i32, column: i32| {
        grid.get(row as usize).and_then(|cells| cells.get(column as usize)) == Some(&Some(player))
    };
    let line = |cell: i32, (down, across): (i32, i32)| (0..4).all(|i| own(cell / 7 + i * down, cell % 7 + i * across));
    (0..42).any(|cell| [(0, 1), (1, 0), (1, 1), (1, -1)].into_iter().any(|direction| line(cell, direction)))
}

pub fn seen_by(grid: &Grid, player: usize) -> Vec<f64> {
    grid.iter().flatten().flat_map(|&cell| [player, 1 - player].map(|whose| f64::from(cell == Some(whose)))).collect()
}

#[test]
fn random_games_follow_the_rules() {
    let (mut grid, mut mover, mut endings) = (Grid::default(), 0, [0; 3]);
    for step in lines(&Desk::new().run("trace connect-four --steps 30k").ends(0, &[]).stdout) {
        let [own, other] = [mover, 1 - mover].map(|player| format!("player.{player}"));
        assert_eq!((step["obs"].as_object().unwrap().len(), numbers(&step["obs"][&own])), (1, seen_by(&grid, mover)));
        let column = number(&step["action"][&own]) as usize;
        grid.iter_mut().rfind(|row| row[column].is_none()).expect("a full column was chosen")[column] = Some(mover);

        let won = has_four(&grid, mover);
        let over = won || grid[0].iter().all(Option::is_some);
        assert_eq!([&own, &other].map(|name| number(&step["reward"][name])), [f64::from(won), -f64::from(won)]);
        assert!(
            [&step["over"], &step["terminated"][&own], &step["terminated"][&other]].iter().all(|flag| **flag == over)
        );
        assert_eq!(numbers(&step["next_obs"][&other]), seen_by(&grid, 1 - mover));
        endings[if won { mover } else { 2 }] += usize::from(over);
        (grid, mover) = if over { (Grid::default(), 0) } else { (grid, 1 - mover) };
    }
    assert!(!endings.contains(&0), "{endings:?}");
}

#[test]
fn an_evaluation_plays_each_side_in_turn() {
    let desk = Desk::new();
    let play = |policy: &str, opponent: &str| {
        let found =
            desk.json(&format!("eval --env connect-four --policy {policy} --opponent {opponent} --episodes 4000"));
        let [win, draw, loss] = ["win", "draw", "loss"].map(|kind| number(&found["metrics"][format!("{kind}_rate")]));
        assert!((win + draw + loss - 1.0).abs() < 1e-9 && (win - loss - number(&found["mean_return"])).abs() < 1e-9);
        win - loss
    };
    // Between random players, the first is ahead by 0.11.
    assert!(play("random", "random").abs() < 0.05);
    assert!(play("connect-four-blocker", "random") > 0.85 && play("random", "connect-four-blocker") < -0.85);
}
