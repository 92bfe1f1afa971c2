//! The robot, what it senses, and what a step of walking earns.

use std::array;

use box2d_rs::b2_fixture::FixturePtr;
use sandlot_sdk::{Rng, Step};

use crate::course::{BASE_HEIGHT, Course, FINISH, START};
use crate::replay::Simulation;
use crate::world::{Hinge, ITERATIONS, PIXEL, PLAIN_FRICTION, Part, Point, RATE, World, point, rectangle, vector};

/// The width and the height of the scene, which also scale the velocities that the robot senses.
pub const SCENE: Point = [600.0 * PIXEL, 400.0 * PIXEL];
/// The corners of the hull, in pixels.
const HULL: [Point; 5] = [[-30.0, 9.0], [6.0, 9.0], [34.0, 1.0], [34.0, -8.0], [-30.0, -8.0]];
const HULL_FRICTION: f32 = 0.1;
const GROUND_FRICTION: f32 = 2.5;
/// The length of a thigh, and of a shin.
const LIMB: f64 = 34.0 * PIXEL;
/// How far the hips are below the hull's origin.
const HIP_DROP: f64 = 8.0 * PIXEL;
/// The speed of each motor: a hip and a knee, and then the other leg's.
const MOTOR_SPEEDS: [f64; 4] = [4.0, 6.0, 4.0, 6.0];
const MOTOR_TORQUE: f64 = 80.0;
const RAYS: usize = 10;
const RAY_LENGTH: f64 = 160.0 * PIXEL;

/// One episode.
pub struct Walk {
    /// The ground.
    pub course: Course,
    /// The body of the robot.
    pub hull: Part,
    /// The thigh and the shin of each leg.
    pub legs: [[Part; 2]; 2],
    /// The hull has touched the ground, or has gone off the left end.
    pub has_fallen: bool,
    world: World,
    /// A hip and a knee, and then the other leg's.
    hinges: Vec<Hinge>,
    /// Each ray of the lidar, from the hull's origin to its far end. They do not turn with the hull.
    rays: [Point; RAYS],
}

impl Simulation for Walk {
    /// Whether the course is hardcore.
    type Settings = bool;
    /// For each motor, the sign gives the direction, and the size gives the share of the full torque.
    type Controls = [f32; 4];

    fn new(hardcore: bool, mut rng: Rng) -> Self {
        let (world, course) = (World::new(-10.0), Course::new(hardcore, &mut rng));
        world.physics.borrow_mut().set_allow_sleeping(false);
        course.blocks.iter().for_each(|block| world.add_ground(block, GROUND_FRICTION));
        // The order of the segments sets the order in which contacts are solved. This one gives Gymnasium's.
        course.surface.windows(2).rev().for_each(|segment| world.add_ground(segment, GROUND_FRICTION));

        let (corners, height) = (HULL.map(|corner| corner.map(|c| c * PIXEL)), BASE_HEIGHT + 2.0 * LIMB);
        let hull = world.add_part(corners.into(), [START, height], 0.0, 5.0, HULL_FRICTION);
        hull.body.borrow_mut().apply_force_to_center(vector([rng.uniform(-5.0..5.0), 0.0]), true);
        let mut hinges = Vec::new();
        let legs = [-0.05, 0.05].map(|angle| {
            let [thigh, shin] = [(8.0, 0.5), (6.4, 1.5)].map(|(width, limbs_down)| {
                let position = [START, height + HIP_DROP - limbs_down * LIMB];
                world.add_part(rectangle(width * PIXEL, LIMB), position, angle, 1.0, PLAIN_FRICTION)
            });
            let (top, bottom) = ([0.0, LIMB / 2.0], [0.0, -LIMB / 2.0]);
            hinges.push(world.add_hinge([(&hull, [0.0, -HIP_DROP]), (&thigh, top)], [-0.8, 1.1]));
            hinges.push(world.add_hinge([(&thigh, bottom), (&shin, top)], [-1.6, -0.1]));
            [thigh, shin]
        });
        let rays = array::from_fn(|ray| {
            let (sin, cos) = (0.15 * ray as f64).sin_cos();
            [sin * RAY_LENGTH, -cos * RAY_LENGTH]
        });
        let mut walk = Self { course, hull, legs, has_fallen: false, world, hinges, rays };
        walk.advance([0.0; 4]);
        walk
    }

    fn advance(&mut self, controls: [f32; 4]) -> Step {
        let (before, mut cost) = (self.potential(), 0.0);
        for ((hinge, speed), control) in self.hinges.iter().zip(MOTOR_SPEEDS).zip(controls.map(f64::from)) {
            let torque = MOTOR_TORQUE * control.abs().min(1.0);
            hinge.drive(speed.copysign(control), torque);
            hinge.engage_stops();
            cost += 0.00035 * torque;
        }
        self.world.step(ITERATIONS);

        let [x, _] = self.position();
        self.has_fallen = self.world.touch(&self.hull).ever || x < 0.0;
        let reward = if self.has_fallen { -100.0 } else { self.potential() - before - cost };
        Step::reward(reward).terminated(self.has_fallen || x > FINISH)
    }
}

impl Walk {
    /// Where the hull's origin is.
    pub fn position(&self) -> Point {
        point(self.hull.body.borrow().get_position())
    }

    /// The hull's angle, spin and velocity; for each leg its hip's angle and speed, its knee's, and whether it is down;
    /// and the share of each ray that is clear.
    pub fn sense(&self) -> [f64; 14 + RAYS] {
        let mut seen = [0.0; 14 + RAYS];
        let (hull, (motion, rest)) = (self.hull.body.borrow(), seen.split_at_mut(4));
        let (velocity, spin) = (point(hull.get_linear_velocity()), f64::from(hull.get_angular_velocity()));
        let [x_speed, y_speed] = [0, 1].map(|axis| 0.3 * velocity[axis] * SCENE[axis] / RATE);
        motion.copy_from_slice(&[hull.get_angle().into(), 2.0 * spin / RATE, x_speed, y_speed]);
        for (leg, [_, shin]) in self.legs.iter().enumerate() {
            let [hip, knee] = [2 * leg, 2 * leg + 1].map(|motor| {
                let joint = self.hinges[motor].with(|joint| [joint.get_joint_angle(), joint.get_joint_speed()]);
                [f64::from(joint[0]), f64::from(joint[1]) / MOTOR_SPEEDS[motor]]
            });
            let is_down = self.world.touch(shin).now;
            rest[5 * leg..][..5].copy_from_slice(&[hip[0], hip[1], knee[0] + 1.0, knee[1], is_down.into()]);
        }
        rest[10..].copy_from_slice(&self.rays.map(|ray| self.clear_share(ray)));
        seen
    }

    /// Where each ray of the lidar ends.
    pub fn ray_ends(&self) -> [Point; RAYS] {
        self.rays.map(|ray| {
            let (from, share) = (self.position(), self.clear_share(ray));
            [from[0] + share * ray[0], from[1] + share * ray[1]]
        })
    }

    /// The share of a ray that lies before the ground.
    fn clear_share(&self, ray: Point) -> f64 {
        let ([x, y], mut nearest) = (self.position(), 1.0);
        self.world.physics.borrow().ray_cast(
            |fixture: FixturePtr<_>, _, _, share| {
                // Only the robot's own parts have labels. What is returned shortens the ray.
                if fixture.borrow().get_user_data().is_none() {
                    nearest = share;
                }
                nearest
            },
            vector([x, y]),
            vector([x + ray[0], y + ray[1]]),
        );
        nearest.into()
    }

    /// Rises with the distance, and falls with the hull's tilt. A step earns the change in this.
    fn potential(&self) -> f64 {
        130.0 * PIXEL * self.position()[0] - 5.0 * f64::from(self.hull.body.borrow().get_angle().abs())
    }
}
