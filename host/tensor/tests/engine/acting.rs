//! What a program that runs again and again on few rows relies on: keyed random numbers, and results that are kept.

use std::collections::BTreeSet;

use sandlot_tensor::random::Key;
use sandlot_tensor::*;

use crate::rig::{Rig, cpu, devices, pass};

/// For each seed's row, a vector of draws: three, then twelve with a derived key, then one from each of four rounds.
fn keyed(seeds: &[u64]) -> Result<Rig> {
    let mut rig = Rig::new(View::Steps(seeds.len()), 1, seeds.len());
    let operands = |index: usize| seeds.iter().map(|&seed| Key::new(seed).operands()[index]).collect();
    let key = [0, 1].map(|index| rig.column(&[], operands(index)).1);
    let g = &mut rig.graph;
    g.draw_by_row(Some(RowDraws { lead: Lead::Batch, key: Some(key) }));
    let narrow = g.uniform(&Shape::new(Lead::None, [3]))?;

    let empty = g.full(0.0, &Shape::new(Lead::Batch, [4]))?;
    let body = g.begin_loop(4, &[empty])?;
    let drawn = g.uniform(&Shape::new(Lead::None, []))?;
    let filled = g.index_put(body.carries[0], 0, body.round, drawn, Update::Replace)?;
    let rounds = g.end_loop(&[filled], None)?[0];

    let counter = g.scalar(5.0)?;
    let derived = g.derive_key(key, 1, counter)?;
    g.draw_by_row(Some(RowDraws { lead: Lead::Batch, key: Some(derived) }));
    let wide = g.uniform(&Shape::new(Lead::Batch, [12]))?;
    let all = g.concat(&[narrow, wide, rounds], 0)?;
    rig.output(all);
    Ok(rig)
}

#[test]
fn keyed_draws_depend_on_their_rows_keys_alone() -> Result<()> {
    const WIDTH: usize = 19;
    let expected = keyed(&[7, 8, 9])?.run(&cpu(1)).remove(0);
    assert_eq!(BTreeSet::from_iter(expected.iter().map(|value| value.to_bits())).len(), 3 * WIDTH);
    assert!(expected.iter().all(|&value| 0.0 < value && value < 1.0));
    let elsewhere = Pass { key: Key::new(2), shuffle: false, first_row: 100 };
    for (name, device) in devices() {
        let found = keyed(&[1, 9, 7, 8])?.run_passes(&device, &[elsewhere]).remove(0);
        assert_eq!([&found[2 * WIDTH..], &found[WIDTH..2 * WIDTH]].concat(), expected, "{name}");
    }
    Ok(())
}

#[test]
fn what_is_derived_from_the_state_follows_each_write_and_each_draw() -> Result<()> {
    for is_random in [false, true] {
        let mut rig = Rig::new(View::Steps(2), 1, 2);
        let x = rig.column(&[], vec![1.0, 2.0]).1;
        let g = &mut rig.graph;
        let weight = g.variable("weight", Role::Parameter, &[], Init::Fill(3.0))?;
        let (value, place) = (g.info(weight)?.value, g.info(weight)?.range.start);
        let factor = if is_random { g.uniform(&Shape::new(Lead::None, []))? } else { value };
        let derived = g.binary(Binary::Mul, value, factor)?;
        let y = g.binary(Binary::Mul, x, derived)?;
        let column = g.write(rig.program, "y", y)?;

        let mut engine = rig.engine(&cpu(1))?;
        let run = |engine: &mut Engine, step: u64| -> Result<Vec<f32>> {
            engine.run(rig.program, Pass { key: pass().key.at(step), ..pass() })?;
            Ok(engine.table().values(column).to_vec())
        };
        let (first, second) = (run(&mut engine, 0)?, run(&mut engine, 1)?);
        assert_eq!(first != second, is_random);
        engine.write(place, &[6.0])?;
        let growth = if is_random { 2.0 } else { 4.0 };
        assert_eq!(run(&mut engine, 0)?, [first[0] * growth, first[1] * growth]);
    }
    Ok(())
}
