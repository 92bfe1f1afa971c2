//! Gumbel search as a plain recursive program over one tree, which the tensor program must match.

use std::cell::Cell;

/// The search's options. `c_visit`, `c_scale` and `min_spread` have their defaults.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub simulations: usize,
    pub considered: usize,
    pub depth: usize,
}

/// A state, with the network's opinion of it. A masked action's logit is −∞.
pub struct Position<S> {
    pub state: S,
    pub logits: Vec<f64>,
    pub value: f64,
}

/// What an action leads to.
pub struct Step<S> {
    pub reward: f64,
    pub discount: f64,
    pub ends: bool,
    pub next: Position<S>,
}

/// What a search has found at its root.
pub struct Found {
    pub action: usize,
    pub visits: Vec<f64>,
    pub policy: Vec<f64>,
    pub value: f64,
    /// The least lead that any choice had over the next best. If it is tiny, rounding may decide that choice.
    pub closest_call: f64,
}

struct Node<S> {
    step: Step<S>,
    /// For each action, the return of each simulation that has taken it.
    returns: Vec<Vec<f64>>,
    children: Vec<Option<Self>>,
}

pub fn softmax(logits: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let weights = Vec::from_iter(logits.into_iter().map(f64::exp));
    weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect()
}

/// The least and the greatest of some numbers.
pub fn range(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), &x| (least.min(x), most.max(x)))
}

impl<S> Node<S> {
    fn new(step: Step<S>) -> Self {
        let actions = step.next.logits.len();
        Self { step, returns: vec![Vec::new(); actions], children: (0..actions).map(|_| None).collect() }
    }

    fn visits(&self) -> Vec<f64> {
        self.returns.iter().map(|returns| returns.len() as f64).collect()
    }

    fn completed_q(&self) -> Vec<f64> {
        let mean =
            |returns: &Vec<f64>| (!returns.is_empty()).then(|| returns.iter().sum::<f64>() / returns.len() as f64);
        let (q, total) = (Vec::from_iter(self.returns.iter().map(mean)), self.visits().iter().sum::<f64>());
        let (mut weights, mut weighted) = (0.0, 0.0);
        for (prior, q) in softmax(self.step.next.logits.clone()).into_iter().zip(&q) {
            if let Some(q) = q {
                (weights, weighted) = (weights + prior, weighted + prior * q);
            }
        }
        let searched = if total > 0.0 { total * weighted / weights } else { 0.0 };
        q.iter().map(|q| q.unwrap_or((self.step.next.value + searched) / (1.0 + total))).collect()
    }

    /// logits + σ(q).
    fn improved_logits(&self) -> Vec<f64> {
        let q = self.completed_q();
        let ((least, most), (_, most_visits)) = (range(&q), range(&self.visits()));
        let sigma = |q: f64| (50.0 + most_visits) * 0.1 * (q - least) / (most - least).max(0.1);
        self.step.next.logits.iter().zip(q).map(|(logit, q)| logit + sigma(q)).collect()
    }

    fn allowed(&self) -> Vec<usize> {
        (0..self.returns.len()).filter(|&action| self.step.next.logits[action].is_finite()).collect()
    }
}

struct Searcher<M> {
    model: M,
    closest_call: Cell<f64>,
}

impl<M> Searcher<M> {
    fn best(&self, among: &[usize], score: impl Fn(usize) -> f64) -> usize {
        let mut ranked = among.to_vec();
        ranked.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        if let [first, second, ..] = ranked[..] {
            self.closest_call.set(self.closest_call.get().min(score(first) - score(second)));
        }
        ranked[0]
    }

    /// Takes an action at a node, goes on for at most `depth` steps in all, and gives the return.
    fn simulate<S>(&self, node: &mut Node<S>, action: usize, depth: usize) -> f64
    where
        M: Fn(&S, usize) -> Step<S>,
    {
        let (child, value) = match &mut node.children[action] {
            Some(child) if child.step.ends || depth == 1 => (&child.step, child.step.next.value),
            Some(child) => {
                let (policy, visits) = (softmax(child.improved_logits()), child.visits());
                let total = visits.iter().sum::<f64>();
                let next = self.best(&child.allowed(), |action| policy[action] - visits[action] / (1.0 + total));
                let value = self.simulate(child, next, depth - 1);
                (&child.step, value)
            }
            unvisited => {
                let child = unvisited.insert(Node::new((self.model)(&node.step.next.state, action)));
                (&child.step, child.step.next.value)
            }
        };
        let earned = child.reward + child.discount * value;
        node.returns[action].push(earned);
        earned
    }
}

/// Searches by sequential halving, with a number of `noise` added to each of the root's logits.
pub fn search<S>(budget: Budget, root: Position<S>, noise: &[f64], model: impl Fn(&S, usize) -> Step<S>) -> Found {
    let searcher = Searcher { model, closest_call: Cell::new(f64::INFINITY) };
    let best = |root: &Node<S>, among: &[usize]| {
        let logits = root.improved_logits();
        searcher.best(among, |action| noise[action] + logits[action])
    };
    let mut root = Node::new(Step { reward: 0.0, discount: 1.0, ends: false, next: root });
    let (mut remaining, mut left) = (root.allowed(), budget.simulations);
    let mut size = remaining.len().min(budget.considered);
    let phases = (size as f64).log2().ceil().max(1.0) as usize;
    while left > 0 {
        for _ in 0..(budget.simulations / (phases * size)).max(1) {
            let mut waiting = std::mem::take(&mut remaining);
            for _ in 0..size.min(left) {
                let action = best(&root, &waiting);
                searcher.simulate(&mut root, action, budget.depth);
                waiting.retain(|&other| other != action);
                remaining.push(action);
                left -= 1;
            }
        }
        size = if size > 3 { size / 2 } else { size.min(2) };
    }
    let (visits, policy) = (root.visits(), softmax(root.improved_logits()));
    let most_visited = Vec::from_iter(root.allowed().into_iter().filter(|&action| visits[action] == range(&visits).1));
    Found {
        action: best(&root, &most_visited),
        value: policy.iter().zip(root.completed_q()).map(|(chance, q)| chance * q).sum(),
        closest_call: searcher.closest_call.get(),
        visits,
        policy,
    }
}
