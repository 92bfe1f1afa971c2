//! Entities stand at random places on a circle, and one is marked. The agent earns more the further its choice stands
//! from the marked one: about 1 at best, and 0 by chance. No entity's own features say how good it is.

use std::f64::consts::TAU;

use sandlot_sdk::{Action, Environment, Observation, Part, Result, Space, Spec, Start, Step, environment, options};

options! {
    struct Options {
        /// The number of entities.
        entities: u32 = 32, 1..;
        /// The rows of padding after them, which cannot be chosen.
        padding: u32 = 0;
        /// Shows which rows are padding in a part of the observation, and fills them with nonsense in place of zeros.
        flags: bool = false;
        /// Shows the entities in the opposite order.
        reversed: bool = false;
    }
}

struct Circle {
    /// Each entity's cosine and sine, and 1 if it is marked.
    entities: Vec<[f32; 3]>,
    marked: usize,
}

impl Environment for Circle {
    type Options = Options;

    fn spec(options: &Options) -> Result<Spec> {
        let rows = options.entities + options.padding;
        let mut observation =
            vec![Part::new("entities", Space::unbounded(&[rows, 3])), Part::new("clock", Space::unbounded(&[1]))];
        observation.extend(options.flags.then(|| Part::new("entities_mask", Space::MultiBinary { n: rows })));
        Ok(Spec::of_parts(observation, vec![Part::new("action", Space::Discrete { n: rows }).masked()]))
    }

    fn reset(options: &Options, start: Start) -> Self {
        let mut rng = start.rng();
        let marked = rng.below(options.entities);
        let entity = |index| {
            let angle = rng.uniform(0.0..TAU) as f32;
            [angle.cos(), angle.sin(), f32::from(index == marked)]
        };
        let (mut entities, mut marked) = (Vec::from_iter((0..options.entities).map(entity)), marked as usize);
        if options.reversed {
            entities.reverse();
            marked = entities.len() - 1 - marked;
        }
        Self { entities, marked }
    }

    fn observe(&self, options: &Options, observation: &mut Observation) {
        let padding = vec![if options.flags { 7.0 } else { 0.0 }; 3 * options.padding as usize];
        let is_entity = Vec::from_iter((0..options.entities + options.padding).map(|row| row < options.entities));
        observation.put(&[self.entities.as_flattened(), &padding].concat());
        observation.put(&[0f32]);
        if options.flags {
            observation.put(&Vec::from_iter(is_entity.iter().copied().map(i32::from)));
        }
        observation.mask(&is_entity);
    }

    fn step(&mut self, _: &Options, action: Action) -> Step {
        let (chosen, marked) = (self.entities[action.choice()], self.entities[self.marked]);
        Step::reward(-f64::from(chosen[0] * marked[0] + chosen[1] * marked[1])).terminated(true)
    }
}

environment!(Circle);
