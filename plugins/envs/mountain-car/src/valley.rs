//! The picture of both mountain cars.

use sandlot_sdk::Canvas;

pub fn draw(car: f64, goal: f64) -> Canvas {
    let (mut canvas, ground) = (Canvas::new(360, [-1.25, -0.55], [0.65, 0.7]), |x: f64| [x, 0.45 * (3.0 * x).sin()]);
    for x in (0..60).map(|piece| -1.2 + 0.03 * f64::from(piece)) {
        canvas.line(ground(x), ground(x + 0.03), 0.012, Canvas::INK);
    }
    canvas.line(ground(goal), [goal, ground(goal)[1] + 0.15], 0.02, Canvas::ORANGE);
    canvas.disc([car, ground(car)[1] + 0.05], 0.045, Canvas::BLUE);
    canvas
}
