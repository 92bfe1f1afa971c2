//! A Box2D world that holds the ground and one jointed machine, whose parts collide only with the ground.

use std::cell::RefCell;
use std::rc::Rc;

use box2d_rs::b2_body::{B2body, B2bodyDef, B2bodyType, BodyPtr};
use box2d_rs::b2_contact::B2contactDynTrait;
use box2d_rs::b2_fixture::{B2filter, B2fixtureDef};
use box2d_rs::b2_joint::{B2JointDefEnum, B2jointPtr, JointAsDerivedMut};
use box2d_rs::b2_math::B2vec2;
use box2d_rs::b2_shape::ShapeDefPtr;
use box2d_rs::b2_world::{B2world, B2worldPtr};
use box2d_rs::b2_world_callbacks::B2contactListener;
use box2d_rs::b2rs_common::UserDataType;
use box2d_rs::joints::b2_revolute_joint::{B2revoluteJoint, B2revoluteJointDef};
use box2d_rs::shapes::b2_edge_shape::B2edgeShape;
use box2d_rs::shapes::b2_polygon_shape::B2polygonShape;

/// Steps in a second.
pub const RATE: f64 = 50.0;
/// The unit of the machines' measures, in metres.
pub const PIXEL: f64 = 1.0 / 30.0;
/// The friction of a surface that names no other.
pub const PLAIN_FRICTION: f32 = 0.2;
/// The passes that Gymnasium has the solver make in a step. They do not converge, so another number gives other physics.
pub const ITERATIONS: i32 = 180;

const GROUND: u16 = 1;
const MACHINE: u16 = 2;
const POSITION_ITERATIONS: i32 = 60;

/// A point or a vector, in metres, with y upwards.
pub type Point = [f64; 2];

/// Rounds a point to Box2D's precision.
pub fn vector([x, y]: Point) -> B2vec2 {
    B2vec2::new(x as f32, y as f32)
}

/// Widens one of Box2D's vectors.
pub fn point(vector: B2vec2) -> Point {
    [vector.x.into(), vector.y.into()]
}

/// The corners of a rectangle around the origin.
pub fn rectangle(width: f64, height: f64) -> Vec<Point> {
    [[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]].map(|[x, y]| [x * width / 2.0, y * height / 2.0]).into()
}

/// What Box2D keeps for us: each fixture of the machine has the number of its part.
#[derive(Clone, Default)]
pub struct Labels;

impl UserDataType for Labels {
    type Fixture = usize;
    type Body = ();
    type Joint = ();
}

/// A part's meetings with the ground.
#[derive(Clone, Copy, Default)]
pub struct Touch {
    /// Its last event was the start of a contact. As in Gymnasium, leaving one of two segments of ground clears this.
    pub now: bool,
    /// It has touched the ground at some time.
    pub ever: bool,
}

#[derive(Default)]
struct Touches(Vec<Touch>);

impl Touches {
    fn of(&mut self, contact: &dyn B2contactDynTrait<Labels>) -> &mut Touch {
        let fixtures = [contact.get_base().get_fixture_a(), contact.get_base().get_fixture_b()];
        let part = fixtures.iter().find_map(|fixture| fixture.borrow().get_user_data());
        &mut self.0[part.expect("the ground does not collide with itself")]
    }
}

impl B2contactListener<Labels> for Touches {
    fn begin_contact(&mut self, contact: &mut dyn B2contactDynTrait<Labels>) {
        *self.of(contact) = Touch { now: true, ever: true };
    }

    fn end_contact(&mut self, contact: &mut dyn B2contactDynTrait<Labels>) {
        self.of(contact).now = false;
    }
}

/// A rigid, convex part of the machine.
pub struct Part {
    /// Its motion.
    pub body: BodyPtr<Labels>,
    corners: Vec<Point>,
    number: usize,
}

impl Part {
    /// Where its corners are now.
    pub fn outline(&self) -> Vec<Point> {
        self.corners.iter().map(|&corner| point(self.body.borrow().get_world_point(vector(corner)))).collect()
    }
}

/// A motorised joint between two parts, with a stop at each end of its range.
pub struct Hinge {
    joint: B2jointPtr<Labels>,
    range: [f32; 2],
}

impl Hinge {
    /// Reads or changes Box2D's joint.
    pub fn with<R>(&self, work: impl FnOnce(&mut B2revoluteJoint<Labels>) -> R) -> R {
        match self.joint.borrow_mut().as_derived_mut() {
            JointAsDerivedMut::ERevoluteJoint(joint) => work(joint),
            _ => unreachable!("every hinge is a revolute joint"),
        }
    }

    /// Sets the speed that the motor strives for, and the most torque that it may use.
    pub fn drive(&self, speed: f64, torque: f64) {
        self.with(|joint| {
            joint.set_motor_speed(speed as f32);
            joint.set_max_motor_torque(torque as f32);
        });
    }

    /// Before a step: engages the stops only if the joint is past one. In Gymnasium's Box2D 2.3, a joint first passes its
    /// stop and is held from the next step on. Box2D 2.4 would brake it a step earlier.
    pub fn engage_stops(&self) {
        self.with(|joint| {
            let angle = joint.get_joint_angle();
            joint.enable_limit(angle <= self.range[0] || angle >= self.range[1]);
        });
    }
}

/// The simulation. Dropping it frees every body, joint and contact.
pub struct World {
    /// Box2D's own world.
    pub physics: B2worldPtr<Labels>,
    ground: BodyPtr<Labels>,
    touches: Rc<RefCell<Touches>>,
}

impl World {
    /// An empty world. `gravity` is an acceleration along y.
    pub fn new(gravity: f64) -> Self {
        let (physics, touches) = (B2world::new(vector([0.0, gravity])), Rc::new(RefCell::new(Touches::default())));
        physics.borrow_mut().set_contact_listener(touches.clone());
        let ground = B2world::create_body(physics.clone(), &B2bodyDef::default());
        Self { physics, ground, touches }
    }

    /// Adds a piece of ground: a segment if there are two corners, and else a convex polygon.
    pub fn add_ground(&self, corners: &[Point], friction: f32) {
        let filter = B2filter { category_bits: GROUND, mask_bits: MACHINE, group_index: 0 };
        let fixture = B2fixtureDef { shape: Some(shape(corners)), friction, filter, ..Default::default() };
        B2body::create_fixture(self.ground.clone(), &fixture);
    }

    /// Adds a part of the machine. Its corners are relative to `position`, before it is turned by `angle`.
    pub fn add_part(&self, corners: Vec<Point>, position: Point, angle: f64, density: f32, friction: f32) -> Part {
        let (position, angle, body_type) = (vector(position), angle as f32, B2bodyType::B2DynamicBody);
        let body =
            B2world::create_body(self.physics.clone(), &B2bodyDef { body_type, position, angle, ..Default::default() });
        let number = self.touches.borrow().0.len();
        self.touches.borrow_mut().0.push(Touch::default());
        let filter = B2filter { category_bits: MACHINE, mask_bits: GROUND, group_index: 0 };
        let (shape, user_data) = (Some(shape(&corners)), Some(number));
        let fixture = B2fixtureDef { shape, user_data, density, friction, filter, ..Default::default() };
        B2body::create_fixture(body.clone(), &fixture);
        Part { body, corners, number }
    }

    /// Joins two parts, each at a point of its own. The joint's angle counts from how they stand now.
    pub fn add_hinge(&self, [first, second]: [(&Part, Point); 2], range: [f32; 2]) -> Hinge {
        let mut definition = B2revoluteJointDef {
            local_anchor_a: vector(first.1),
            local_anchor_b: vector(second.1),
            reference_angle: second.0.body.borrow().get_angle() - first.0.body.borrow().get_angle(),
            lower_angle: range[0],
            upper_angle: range[1],
            enable_motor: true,
            ..Default::default()
        };
        (definition.base.body_a, definition.base.body_b) = (Some(first.0.body.clone()), Some(second.0.body.clone()));
        let joint = self.physics.borrow_mut().create_joint(&B2JointDefEnum::RevoluteJoint(definition));
        Hinge { joint, range }
    }

    /// Advances by one step. The solver goes over the joints and contacts `iterations` times.
    pub fn step(&self, iterations: i32) {
        self.physics.borrow_mut().step((1.0 / RATE) as f32, iterations, POSITION_ITERATIONS);
    }

    /// How a part has met the ground.
    pub fn touch(&self, part: &Part) -> Touch {
        self.touches.borrow().0[part.number]
    }
}

fn shape(corners: &[Point]) -> ShapeDefPtr {
    if let &[from, to] = corners {
        let mut segment = B2edgeShape::default();
        segment.set_two_sided(vector(from), vector(to));
        return Rc::new(RefCell::new(segment));
    }
    let mut polygon = B2polygonShape::default();
    polygon.set(&Vec::from_iter(corners.iter().copied().map(vector)));
    Rc::new(RefCell::new(polygon))
}
