//! Gumbel tree search (Danihelka et al., 2022), recorded as a tensor program. Each row searches a tree of its own.

use crate::distribution::Distribution;
use crate::options::{acting, default_if, network_alone};
use crate::plugin::{Error, Result};
use crate::program::{Acting, Program};
use crate::spec::Part;
use crate::tensor::{Lead, Shape, Tensor};

/// The logit of an action that is not allowed. It is finite, since some GPU drivers assume that all numbers are.
const MASKED: f64 = -1e9;

crate::options! {
    pub struct SearchOptions {
        /// The positions that the search adds to its tree for each action taken. With 0 the network acts alone, which cannot train.
        simulations: u32 = 32, 0..=4096, network_alone(0);
        /// The most actions that the search compares at its root. They are drawn from the network's policy.
        considered: u32 = 16, 2..=1024, acting();
        /// The most steps that the search looks ahead.
        depth: u32 = 16, 1..=1024, acting();
        /// The weight of values against logits is `c_scale` times the sum of this and the greatest count of visits.
        c_visit: f64 = 50.0, 0.0..=1e4, acting();
        /// Scales the weight of values against logits. More trusts the search more, and the network's policy less.
        c_scale: f64 = 0.1, 0.0..=100.0, acting();
        /// A position's action values are divided by their range, or by this if it is greater, so that noise is not magnified.
        min_spread: f64 = 0.1, 1e-8.., acting();
        /// The chance of a random action in place of the search's, while exploring. It keeps self-play from repeating a few games.
        epsilon: f64 = 0.0, 0.0..=1.0, acting(), default_if("board-games", 0.15);
    }
}

/// A position in a search, with the network's opinion of it.
#[derive(Debug, Clone, Copy)]
pub struct SearchNode {
    /// A vector with all that the model needs to take a step from this position.
    pub state: Tensor,
    /// The policy's logit for each action.
    pub logits: Tensor,
    /// Not zero for each action that is allowed. Without a mask, all are.
    pub mask: Option<Tensor>,
    /// The position's value to the player who moves in it.
    pub value: Tensor,
}

/// What an action leads to, according to the model that is searched.
#[derive(Debug, Clone, Copy)]
pub struct SearchStep {
    /// The reward of the player who took the action.
    pub reward: Tensor,
    /// The weight of the next position's value: 0 after a termination, and negative if an opponent moves there.
    pub discount: Tensor,
    /// Not zero if no step can be taken from the next position, as at an episode's end.
    pub ends: Tensor,
    /// The next position.
    pub next: SearchNode,
}

/// What a search has found at its root.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Searched {
    /// The action to take.
    pub action: Tensor,
    /// The improved policy: a probability for each action, which is the target for the network's policy.
    pub policy: Tensor,
    /// The root's value under the improved policy.
    pub value: Tensor,
    /// The number of simulations that began with each action.
    pub visits: Tensor,
}

impl SearchNode {
    fn masked_logits(self) -> Tensor {
        self.mask.map_or(self.logits, |mask| mask.select(self.logits, MASKED))
    }
}

impl SearchOptions {
    /// Makes a search the acting program, for an action of one discrete choice. It explores by Gumbel noise at the root,
    /// and stores the columns `search_policy`, `search_value` and `search_visits` with each step. With an `epsilon`, it
    /// also stores `search_followed`, which is 0 where another action was taken than the search's.
    #[track_caller]
    pub fn act(&self, action: &Part, root: SearchNode, step: impl FnOnce(Tensor, Tensor) -> SearchStep) {
        let acting = Acting::program();
        let gumbel = -(-Tensor::uniform(&root.logits.shape()).log()).log();
        let found = self.search(root, acting.exploring().select(gumbel, 0.0), step);
        let mut exploring = found.action;
        if self.epsilon > 0.0 {
            let random = Distribution::categorical(Tensor::full(0.0, &root.logits.shape()), root.mask).sample();
            exploring = Tensor::uniform(&random.shape()).less(self.epsilon).select(random, found.action);
            acting.write("search_followed", exploring.equal(found.action));
        }
        acting.act(&action.name, exploring, found.action);
        acting.write("search_policy", found.policy);
        acting.write("search_value", found.value);
        acting.write("search_visits", found.visits);
    }

    /// Whether each of a learner's rows has the search's own action, if some may have a random one.
    #[track_caller]
    pub fn followed(&self, program: Program) -> Option<Tensor> {
        (self.epsilon > 0.0).then(|| program.read("search_followed"))
    }

    /// Refuses to learn from a search with no simulations, whose policy is the network's own. Call it in `update`.
    pub fn check_can_learn(&self) -> Result<()> {
        if self.simulations > 0 {
            return Ok(());
        }
        Err(Error::new("with no simulations there is no better policy to learn; 0 is only for `eval` and `export`")
            .in_option("simulations"))
    }

    /// Searches from `root`, and adds `noise` to its logits when choosing among its actions.
    ///
    /// `step` takes a state and an action. It is called once, to record, and runs once in each simulation.
    #[track_caller]
    pub fn search(&self, root: SearchNode, noise: Tensor, step: impl FnOnce(Tensor, Tensor) -> SearchStep) -> Searched {
        let logits = root.masked_logits();
        let (allowed, actions) = (logits.not_equal(MASKED), logits.shape().dims[0]);
        let (mut tree, preference) = (Tree::new(root, self.simulations + 1), logits + noise);
        // The root's best action by g + logits + σ(q), among those with this count of visits.
        let best = |root: &Edges, visits: Tensor| {
            let score = preference + self.sigma(root);
            (allowed * root.visits.equal(visits)).select(score, MASKED).argmax()
        };

        if self.simulations > 0 {
            let most = self.considered.min(actions);
            let schedules = Vec::from_iter((1..=most).flat_map(|count| sequential_halving(count, self.simulations)));
            let schedules = Tensor::constant(&[most * self.simulations], &schedules);
            // A row's own schedule depends on how many actions it has to compare.
            let start = (allowed.sum_along(0).min(f64::from(most)) - 1.0) * f64::from(self.simulations);
            tree = Tree::of(&Tensor::iterate(self.simulations, &tree.tensors(), |simulation, carried| {
                let (tree, node) = (Tree::of(carried), simulation + 1.0);
                let first = best(&tree.edges(0.0.into()), schedules.index_select(0, start + simulation));
                let (parent, action, child) = self.descend(tree, first);
                let step = step(tree.states.index_select(0, parent), action);
                // A position that ends the episode, or lies past `depth`, is valued but never entered.
                let link = step.ends.select(0.0, child.select(child, node));
                let tree = tree.with_node(node, step.next).with_arrival(node, parent, action, link, step);
                tree.back_up(node, step.next.value, self.levels()).tensors()
            }));
        }

        let root = tree.edges(0.0.into());
        let policy = (logits + self.sigma(&root)).softmax();
        Searched {
            action: best(&root, root.visits.max_along(0)),
            policy,
            value: (policy * root.completed_q).sum_along(0),
            visits: root.visits,
        }
    }

    /// The most edges on a path from the root.
    fn levels(&self) -> u32 {
        self.depth.min(self.simulations)
    }

    /// σ(q): what the values of a node's actions add to their logits.
    fn sigma(&self, Edges { completed_q: q, visits, .. }: &Edges) -> Tensor {
        let least = q.min_along(0);
        let spread = (q.max_along(0) - least).max(self.min_spread);
        (*q - least) * ((self.c_visit + visits.max_along(0)) * self.c_scale / spread)
    }

    /// Follows the root's action `first` down the tree. Returns the last node, the action to try there, and that
    /// action's child, which is 0 unless `depth` has stopped the descent.
    fn descend(&self, tree: Tree, first: Tensor) -> (Tensor, Tensor, Tensor) {
        let start = [0.0.into(), first, tree.children.index_select(0, first)];
        let end = Tensor::iterate_until(self.levels() - 1, &start, |_, carried| {
            let (node, action, child) = (carried[0], carried[1], carried[2]);
            // Below the root, visits are dealt out so that their shares approach the improved policy.
            let edges = tree.edges(child);
            let shares = edges.visits / (1.0 + edges.visits.sum_along(0));
            let next = ((edges.logits + self.sigma(&edges)).softmax() - shares).argmax();
            let (node, action) = (child.select(child, node), child.select(next, action));
            let child = tree.children.index_select(0, tree.edge(node, action));
            (vec![node, action, child], !child)
        });
        (end[0], end[1], end[2])
    }
}

/// For each simulation, the visits that the root's action must have had so far to be chosen in it.
///
/// Sequential halving (Karnin et al., 2013) shares the simulations equally among phases. Each phase visits the remaining
/// actions in turn, and only the better half of them goes on to the next.
fn sequential_halving(considered: u32, simulations: u32) -> Vec<f32> {
    let phases = considered.next_power_of_two().ilog2().max(1);
    let (mut schedule, mut remaining, mut visits) = (Vec::new(), considered, 0.0);
    while schedule.len() < simulations as usize {
        for _ in 0..(simulations / (phases * remaining)).max(1) {
            schedule.extend(std::iter::repeat_n(visits, remaining as usize));
            visits += 1.0;
        }
        remaining = (remaining / 2).max(considered.min(2));
    }
    schedule.truncate(simulations as usize);
    schedule
}

/// Each row's tree. The root is node 0, and each simulation adds the next node. An *edge* is an action at a node.
#[derive(Clone, Copy)]
struct Tree {
    /// `[nodes, state]`.
    states: Tensor,
    /// `[nodes, actions + 1]`: the network's masked logits, and then its value.
    predictions: Tensor,
    /// `[nodes, 4]`: the parent, the action, the reward and the discount that led to each node.
    arrivals: Tensor,
    /// `[edges]`: the node that each edge leads to, or 0 if there is none to enter.
    children: Tensor,
    /// `[edges, 2]`: the visits of each edge, and the sum of their returns.
    tallies: Tensor,
}

/// What is known of each action of one node.
struct Edges {
    logits: Tensor,
    visits: Tensor,
    /// The mean return of an action that has been visited, and an estimate of the node's value for any other.
    completed_q: Tensor,
}

impl Tree {
    fn new(root: SearchNode, nodes: u32) -> Self {
        let zeros = |dims: &[u32]| Tensor::full(0.0, &Shape { lead: Lead::Batch, dims: dims.into() });
        let (state, actions) = (root.state.shape().dims[0], root.logits.shape().dims[0]);
        let empty = Self {
            states: zeros(&[nodes, state]),
            predictions: zeros(&[nodes, actions + 1]),
            arrivals: zeros(&[nodes, 4]),
            children: zeros(&[nodes * actions]),
            tallies: zeros(&[nodes * actions, 2]),
        };
        empty.with_node(0.0.into(), root)
    }

    fn tensors(self) -> Vec<Tensor> {
        vec![self.states, self.predictions, self.arrivals, self.children, self.tallies]
    }

    fn of(all: &[Tensor]) -> Self {
        Self { states: all[0], predictions: all[1], arrivals: all[2], children: all[3], tallies: all[4] }
    }

    fn actions(self) -> u32 {
        self.predictions.shape().dims[1] - 1
    }

    fn edge(self, node: Tensor, action: Tensor) -> Tensor {
        node * f64::from(self.actions()) + action
    }

    fn edges(self, node: Tensor) -> Edges {
        let (actions, prediction) = (self.actions(), self.predictions.index_select(0, node));
        let (logits, value) = (prediction.slice(0, 0, actions), prediction.at(0, actions));
        let tallies = self.tallies.reshape(&[self.predictions.shape().dims[0], actions, 2]).index_select(0, node);
        let visits = tallies.at(1, 0);
        let (q, total) = (tallies.at(1, 1) / visits.max(1.0), visits.sum_along(0));
        // The mixed value: the network's, and the policy's mean over the visited actions, weighted by the visits.
        let visited_mean = (visits.select(logits, MASKED).softmax() * q).sum_along(0);
        let mixed = (value + total * visited_mean) / (1.0 + total);
        Edges { logits, visits, completed_q: visits.select(q, mixed) }
    }

    fn with_node(self, node: Tensor, position: SearchNode) -> Self {
        let prediction = Tensor::concat(&[position.masked_logits(), position.value.reshape(&[1])], 0);
        Self {
            states: self.states.index_copy(0, node, position.state),
            predictions: self.predictions.index_copy(0, node, prediction),
            ..self
        }
    }

    /// Notes how a node was reached, and makes `link` the child of that edge.
    fn with_arrival(self, node: Tensor, parent: Tensor, action: Tensor, link: Tensor, step: SearchStep) -> Self {
        let arrival = Tensor::stack(&[parent, action, step.reward, step.discount], 0);
        Self {
            arrivals: self.arrivals.index_copy(0, node, arrival),
            children: self.children.index_copy(0, self.edge(parent, action), link),
            ..self
        }
    }

    /// Adds a visit, and the return that follows from a leaf's value, to each edge from that leaf up to the root.
    fn back_up(self, leaf: Tensor, value: Tensor, levels: u32) -> Self {
        let end = Tensor::iterate_until(levels, &[leaf, value, self.tallies], |_, carried| {
            let arrival = self.arrivals.index_select(0, carried[0]);
            let [parent, action, reward, discount] = [0, 1, 2, 3].map(|entry| arrival.at(0, entry));
            let value = reward + discount * carried[1];
            let tallies = carried[2].index_add(0, self.edge(parent, action), Tensor::stack(&[1.0.into(), value], 0));
            (vec![parent, value, tallies], !parent)
        });
        Self { tallies: end[2], ..self }
    }
}
