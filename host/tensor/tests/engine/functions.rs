//! Elementwise functions are accurate on every executor, and treat infinities, NaN and the ends of their domains alike.

use sandlot_tensor::Binary::*;
use sandlot_tensor::Unary::*;
use sandlot_tensor::*;

use crate::exports::on_every_executor;
use crate::rig::{Rig, devices};

const ODD: [f32; 9] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1.0, -1.0, 0.3, 200.0, -200.0];

type Exact = fn(f64, f64) -> f64;

/// A program with one row for each pair of operands, and the tensors of its first and second operands.
fn rig_of(pairs: &[[f32; 2]]) -> Result<(Rig, [Tensor; 2])> {
    let mut rig = Rig::new(View::Steps(pairs.len()), 1, pairs.len());
    let both = rig.column(&[2], pairs.concat()).1;
    let operands = [rig.graph.slice(both, 0, 0, 1)?, rig.graph.slice(both, 0, 1, 1)?];
    Ok((rig, operands))
}

/// Checks each of a rig's outputs against the function of the same index, which is computed in f64.
fn assert_exact(rig: Rig, pairs: &[[f32; 2]], functions: &[(String, Exact)]) {
    let mut wrong = Vec::new();
    for (executor, results) in on_every_executor(&[rig]) {
        assert_eq!(results[0].len(), functions.len());
        for ((name, exact), found) in functions.iter().zip(&results[0]) {
            let faults = pairs.iter().zip(found).filter_map(|(&[a, b], &found)| {
                let exact = exact(a.into(), b.into()) as f32;
                let is_close = exact.is_finite() && (found - exact).abs() <= 5e-6 * exact.abs().max(1.0);
                let is_right = is_close || found == exact || (found.is_nan() && exact.is_nan());
                (!is_right).then(|| format!("{executor}: {name} of {a} and {b} is {found}, not {exact}"))
            });
            wrong.extend(faults.take(3));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn functions_of_one_operand_are_exact_to_their_last_digits() -> Result<()> {
    let functions: [(Unary, Exact); 12] = [
        (Neg, |x, _| -x),
        (Abs, |x, _| x.abs()),
        (Exp, |x, _| x.exp()),
        (Log, |x, _| x.ln()),
        (Sqrt, |x, _| x.sqrt()),
        (Tanh, |x, _| x.tanh()),
        (Sigmoid, |x, _| 1.0 / (1.0 + (-x).exp())),
        (Relu, |x, _| if x < 0.0 { 0.0 } else { x }),
        (Softplus, |x, _| if x > 100.0 { x } else { x.exp().ln_1p() }),
        (Sin, |x, _| x.sin()),
        (Cos, |x, _| x.cos()),
        (Floor, |x, _| x.floor()),
    ];
    let line = (-200..200).map(|i| i as f32 * 0.0503);
    let pairs = Vec::from_iter(ODD.into_iter().chain([-0.0, 1e-20, 1234.5, -9999.9]).chain(line).map(|x| [x, 0.0]));
    let (mut rig, [x, _]) = rig_of(&pairs)?;
    for (function, _) in functions {
        let result = rig.graph.unary(function, x)?;
        rig.output(result);
    }
    assert_exact(rig, &pairs, &functions.map(|(function, exact)| (format!("{function:?}"), exact)));
    Ok(())
}

#[test]
fn arithmetic_and_comparisons_follow_ieee_754() -> Result<()> {
    let functions: [(Binary, Exact); 9] = [
        (Add, |a, b| a + b),
        (Sub, |a, b| a - b),
        (Mul, |a, b| a * b),
        (Div, |a, b| a / b),
        (Min, |a, b| if a.is_nan() || a < b { a } else { b }),
        (Max, |a, b| if a.is_nan() || a > b { a } else { b }),
        (Less, |a, b| f64::from(a < b)),
        (LessEqual, |a, b| f64::from(a <= b)),
        (Equal, |a, b| f64::from(a == b)),
    ];
    let pairs = Vec::from_iter(ODD.iter().flat_map(|&a| ODD.map(|b| [a, b])));
    let (mut rig, [a, b]) = rig_of(&pairs)?;
    for (function, _) in functions {
        let result = rig.graph.binary(function, a, b)?;
        rig.output(result);
    }
    assert_exact(rig, &pairs, &functions.map(|(function, exact)| (format!("{function:?}"), exact)));
    Ok(())
}

#[test]
fn large_angles_and_awkward_quotients_lose_no_digits() -> Result<()> {
    let sizes = (0..300).map(|i| 1.055f32.powi(i) * if i % 3 == 0 { -1.0 } else { 1.0 });
    let angles = Vec::from_iter(sizes.clone().map(|x| [x, 0.0]));
    let (mut rig, [x, _]) = rig_of(&angles)?;
    let results = [rig.graph.unary(Sin, x)?, rig.graph.unary(Cos, x)?];
    results.into_iter().for_each(|result| rig.output(result));
    assert_exact(rig, &angles, &[("Sin".into(), |x, _| x.sin()), ("Cos".into(), |x, _| x.cos())]);

    let dividends = sizes.step_by(7).chain([1.0, 0.5, -0.3, 1e6, 16_777_215.0, 3e7]);
    let mut pairs = Vec::from_iter(dividends.flat_map(|a| [0.1, -0.7, 3.0, 6.283_185_5].map(|b| [a, b])));
    pairs.extend([[3e9, 7.0], [-2e9, 11.0], [-1e-10, 1.0]]);
    let (mut rig, [a, b]) = rig_of(&pairs)?;
    let results = [rig.graph.binary(FloorDiv, a, b)?, rig.graph.binary(Remainder, a, b)?];
    results.into_iter().for_each(|result| rig.output(result));
    let functions: [(String, Exact); 2] =
        [("FloorDiv".into(), |a, b| (a / b).floor()), ("Remainder".into(), |a, b| a - b * (a / b).floor())];
    assert_exact(rig, &pairs, &functions);
    Ok(())
}

#[test]
fn the_cosine_of_zero_is_one_and_no_angle_gives_more() -> Result<()> {
    let (mut rig, [x, _]) = rig_of(&[3e5, -2e7, 1e10, 1e20, -f32::MAX, 0.0].map(|x| [x, 0.0]))?;
    for function in [Sin, Cos] {
        let result = rig.graph.unary(function, x)?;
        rig.output(result);
    }
    for (name, device) in devices() {
        let values = rig.run(&device).concat();
        assert!(values.iter().all(|value| value.abs() <= 1.0) && values.ends_with(&[1.0]), "{name}: {values:?}");
    }
    Ok(())
}
