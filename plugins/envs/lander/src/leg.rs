//! A sprung leg of the craft.
//!
//! A slow motor serves as the spring, and presses the leg against a stop. Gymnasium's Box2D 2.3 solves a stop together with
//! its hinge, so the leg is stiff until the load exceeds the motor's torque. Box2D 2.4 solves the two in turn. For a short leg
//! far from its hinge that barely converges, and the leg is spongy. So a rope takes the place of each stop. It pulls at the
//! leg's centre of percussion, where a pull does not disturb the hinge, and then one pass solves both.

use box2d_rs::b2_common::B2_ANGULAR_SLOP;
use box2d_rs::b2_joint::{B2JointDefEnum, B2jointPtr};
use box2d_rs::joints::b2_distance_joint::B2distanceJointDef;

use crate::world::{Hinge, Labels, PIXEL, PLAIN_FRICTION, Part, Point, RATE, World, point, rectangle, vector};

/// Where the left leg is hinged, from its own centre.
pub const ARM: Point = [20.0 * PIXEL, 18.0 * PIXEL];
const SIZE: Point = [4.0 * PIXEL, 16.0 * PIXEL];
/// The size of the hinge's angle when the leg is extended, and when it is folded.
const TRAVEL: [f32; 2] = [0.4, 0.9];
const SPRING_SPEED: f64 = 0.3;
const SPRING_TORQUE: f64 = 40.0;
/// How far a leg may stay past a stop.
const SLACK: f32 = 1.5 * B2_ANGULAR_SLOP;

/// An end of a leg's travel.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    /// Where the spring presses it.
    Extended,
    /// Where it has given way fully.
    Folded,
}

/// A leg, with its joints.
pub struct Leg {
    /// The leg itself.
    pub part: Part,
    /// −1 on the right, and 1 on the left.
    side: f64,
    hinge: Hinge,
    /// The stop that the leg is at, and the rope that holds it there.
    rope: Option<(Stop, B2jointPtr<Labels>)>,
}

impl Leg {
    /// Hinges a leg at the hull's origin.
    pub fn new(world: &World, hull: &Part, side: f64) -> Self {
        let ([x, y], arm) = (point(hull.body.borrow().get_position()), [side * ARM[0], ARM[1]]);
        let part = world.add_part(rectangle(SIZE[0], SIZE[1]), [x - arm[0], y], side * 0.05, 1.0, PLAIN_FRICTION);
        let range = if side < 0.0 { TRAVEL } else { [-TRAVEL[1], -TRAVEL[0]] };
        let hinge = world.add_hinge([(hull, [0.0, 0.0]), (&part, arm)], range);
        hinge.drive(side * SPRING_SPEED, SPRING_TORQUE);
        // The leg is made far from its place, and the hinge's own stops swing it there in the first step.
        hinge.engage_stops();
        Self { part, side, hinge, rope: None }
    }

    /// After a step: ties a rope if the leg has come to a stop, and unties it if the leg has left.
    pub fn mind_stops(&mut self, world: &World, hull: &Part) {
        self.hinge.with(|joint| joint.enable_limit(false));
        let bend = -self.side as f32 * self.hinge.with(|joint| joint.get_joint_angle());
        let passed = [(Stop::Extended, TRAVEL[0] - bend), (Stop::Folded, bend - TRAVEL[1])];
        let passed = passed.into_iter().find(|&(_, past)| past >= 0.0);
        if passed.is_some_and(|(stop, past)| self.is_at(stop) && past <= SLACK) {
            return;
        }
        if let Some((_, rope)) = self.rope.take() {
            world.physics.borrow_mut().destroy_joint(rope);
        }
        // A hard blow throws the leg far past a stop, and Box2D 2.3 then takes about half of that back in each step.
        self.rope =
            passed.map(|(stop, past)| (stop, self.tie(world, hull, stop, (past - B2_ANGULAR_SLOP).max(0.0) / 2.0)));
    }

    /// Whether the spring presses the leg against its stop with all its torque.
    pub fn is_locked(&self) -> bool {
        let torque = self.hinge.with(|joint| joint.get_motor_torque(RATE as f32));
        self.is_at(Stop::Extended) && f64::from(torque.abs()) > 0.999 * SPRING_TORQUE
    }

    fn is_at(&self, stop: Stop) -> bool {
        self.rope.as_ref().is_some_and(|(tied, _)| *tied == stop)
    }

    /// Adds a rope, square to the line from the hinge to the leg's centre, that is taut once the leg has turned back by `angle`.
    fn tie(&self, world: &World, hull: &Part, stop: Stop, angle: f32) -> B2jointPtr<Labels> {
        let (arm, length) = ([self.side * ARM[0], ARM[1]], ARM[0].hypot(ARM[1]));
        // The centre of percussion lies beyond the leg's centre, by this share of the arm.
        let beyond = (SIZE[0].powi(2) + SIZE[1].powi(2)) / 12.0 / length.powi(2);
        let knot = arm.map(|along| -beyond * along);
        let direction = if stop == Stop::Extended { self.side } else { -self.side };
        let far_end = [knot[0] - direction * arm[1], knot[1] + direction * arm[0]];
        let [knot, far_end] = [knot, far_end].map(|end| self.part.body.borrow().get_world_point(vector(end)));
        let mut rope = B2distanceJointDef::default();
        rope.initialize(hull.body.clone(), self.part.body.clone(), far_end, knot);
        (rope.min_length, rope.max_length) = (0.0, rope.length - ((1.0 + beyond) * length) as f32 * angle);
        world.physics.borrow_mut().create_joint(&B2JointDefEnum::DistanceJoint(rope))
    }
}
