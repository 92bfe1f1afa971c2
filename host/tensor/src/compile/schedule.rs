//! Scheduling: decides in which phase each node is computed, which nodes are fused, and which values are held in
//! memory.

use std::collections::{BTreeMap, HashMap};

use super::flat::{Flat, Id, Node, Scope, scope_of_each};
use super::kernel::{self, Domain, NARROW};
use super::specialise::Roots;
use super::{Buffer, BufferId, Phase, Plan, Step, epilogue, in_place};
use crate::op::{Op, Unary};
use crate::shape::Lead;

/// Bounds the operands of one kernel, and so the size of its shader.
const KERNEL_OPERANDS: usize = 160;
/// Bounds the views that one load sees through, and so the size of its index expression.
const VIEW_DEPTH: usize = 4;

/// Turns a flat graph into a plan.
pub(super) fn schedule(flat: Flat, roots: Roots, name: &str) -> Plan {
    let (mut nodes, roots) = legalise(&flat.nodes, roots);
    epilogue::fold(&mut nodes, &roots);
    let scopes = scope_of_each(&nodes, &flat.scopes);
    let (mut by_depth, mut by_scope) = (BTreeMap::<usize, Vec<Id>>::new(), vec![Vec::new(); flat.scopes.len()]);
    for (id, depth) in depths(&nodes, &scopes, &roots).into_iter().enumerate() {
        match (depth.filter(|_| nodes[id].is_computed()), scopes[id]) {
            (Some(_), Some(scope)) => by_scope[scope].push(id),
            (Some(depth), None) => by_depth.entry(depth).or_default().push(id),
            (None, _) => {}
        }
    }
    let phases: Vec<_> = by_depth.iter().rev().map(|(depth, ids)| (depth % 2 == 1, fuse(&nodes, ids))).collect();
    let bodies: Vec<_> = by_scope.iter().map(|ids| fuse(&nodes, ids)).collect();
    let groups = phases.iter().map(|(_, groups)| groups).chain(&bodies).flatten();
    let (buffers, held) = assign_buffers(&nodes, groups, &roots);
    let writer = StepWriter { nodes: &nodes, scopes: &flat.scopes, bodies: &bodies, held: &held };
    let mut plan = Plan {
        name: name.into(),
        size: flat.size,
        phases: phases
            .iter()
            .map(|(batched, groups)| Phase { batched: *batched, steps: writer.steps(groups) })
            .collect(),
        commits: roots.assignments.iter().map(|(id, offset)| (held[id], *offset)).collect(),
        buffers,
        checks: roots.checks,
        pools_rows: roots.pools_rows,
    };
    in_place::remove_copies(&mut plan);
    in_place::assign_directly(&mut plan);
    plan
}

/// Turns groups of nodes into steps on buffers.
struct StepWriter<'a> {
    nodes: &'a [Node],
    scopes: &'a [Scope],
    /// The groups of each loop's body.
    bodies: &'a [Vec<FusionGroup>],
    held: &'a HashMap<Id, BufferId>,
}

impl StepWriter<'_> {
    fn steps(&self, groups: &[FusionGroup]) -> Vec<Step> {
        let (nodes, held, mut steps) = (self.nodes, self.held, Vec::new());
        for group in groups {
            if let Some(domain) = group.domain {
                steps.push(Step::Fused(kernel::emit(nodes, domain, &group.members, held)));
                continue;
            }
            let (id, Node { op, args, .. }) = (group.members[0], &nodes[group.members[0]]);
            let single = |args: &[Id]| Step::Single {
                op: op.clone(),
                args: args.iter().map(|arg| held[arg]).collect(),
                out: held[&id],
            };
            let copy = |source: Id, target: Id| [held[&source], held[&target]];
            match *op {
                Op::Scatter(..) => steps.extend([Step::Copy(vec![copy(args[0], id)]), single(&args[1..])]),
                Op::Loop { scope } => {
                    let (Scope { count, stops, .. }, (carries, next)) =
                        (self.scopes[scope], args.split_at(args.len() / 2));
                    steps.push(Step::Copy(carries.iter().map(|&carry| copy(nodes[carry].args[0], carry)).collect()));
                    let mut body = self.steps(&self.bodies[scope]);
                    body.push(Step::Copy(next.iter().zip(carries).map(|(&next, &carry)| copy(next, carry)).collect()));
                    steps.push(Step::Loop {
                        count,
                        running: stops.then(|| held[&carries[carries.len() - 1]]),
                        steps: body,
                    });
                }
                Op::Looped { slot } => steps.push(Step::Copy(vec![copy(nodes[args[0]].args[slot], id)])),
                Op::Carry { .. } => {}
                _ => steps.push(single(args)),
            }
        }
        steps
    }
}

/// The node under a chain of views.
fn base(nodes: &[Node], mut id: Id) -> Id {
    while nodes[id].op.is_view() {
        id = nodes[id].args[0];
    }
    id
}

/// Drops marks and detaches, which have no effect after differentiation, and inserts a copy wherever a view or a
/// constant is needed in memory.
fn legalise(source: &[Node], roots: Roots) -> (Vec<Node>, Roots) {
    let mut nodes: Vec<Node> = Vec::new();
    let mut copies = HashMap::new();
    let mut copied = |nodes: &mut Vec<Node>, id: Id| {
        if nodes[id].is_computed() {
            return id;
        }
        *copies.entry(id).or_insert_with(|| {
            nodes.push(Node { op: Op::Unary(Unary::Copy), args: vec![id], ..nodes[id] });
            nodes.len() - 1
        })
    };
    let mut moved = Vec::with_capacity(source.len());
    for node in source {
        let mut node = Node { args: node.args.iter().map(|&arg| moved[arg]).collect(), ..node.clone() };
        if matches!(node.op, Op::Mark(_) | Op::Detach) {
            moved.push(node.args[0]);
            continue;
        }
        if node.op == (Op::Concat { outer: 1 }) {
            epilogue::join_biases(&mut nodes, &mut node.args);
        }
        if node.is_computed() && Domain::of(&node).is_none() {
            for arg in &mut node.args {
                if !matches!(nodes[*arg].op, Op::State(_)) {
                    *arg = copied(&mut nodes, *arg);
                }
            }
        }
        let mut chain = std::iter::successors(Some(&node), |node| node.op.is_view().then(|| &nodes[node.args[0]]));
        if chain.nth(VIEW_DEPTH + 1).is_some() {
            node.args[0] = copied(&mut nodes, node.args[0]);
        }
        moved.push(nodes.len());
        nodes.push(node);
    }
    // A variable is copied too, since another assignment may overwrite it.
    let assignments = roots.assignments.iter().map(|&(id, offset)| (copied(&mut nodes, moved[id]), offset)).collect();
    (nodes, Roots { writes: roots.writes.iter().map(|&id| moved[id]).collect(), assignments, ..roots })
}

/// How many phases before the end each live node runs: odd if it is batched, even if not. The body of a loop runs in
/// the phase of that loop.
///
/// Everything runs as late as it can, so that a forward pass lands beside its backward pass and stays in cache.
fn depths(nodes: &[Node], scopes: &[Option<usize>], roots: &Roots) -> Vec<Option<usize>> {
    let mut depths = vec![None; nodes.len()];
    roots.all().for_each(|id| depths[id] = Some(0));
    for (id, node) in nodes.iter().enumerate().rev() {
        let Some(mut depth) = depths[id] else { continue };
        depth += usize::from(node.op.is_total());
        let batched = node.lead != Lead::None || node.op.is_total();
        depth += usize::from(scopes[id].is_none() && batched != (depth % 2 == 1));
        depths[id] = Some(depth);
        for arg in node.args.iter().map(|&arg| base(nodes, arg)) {
            depths[arg] = depths[arg].max(Some(depth));
        }
    }
    depths
}

/// Nodes that become one step. A group without a domain is a single node that has a kernel of its own.
struct FusionGroup {
    domain: Option<Domain>,
    members: Vec<Id>,
    operands: usize,
}

/// Groups the nodes of one phase into steps. A node joins an existing group of its domain if that group has room and
/// runs late enough to have the node's operands.
fn fuse(nodes: &[Node], ids: &[Id]) -> Vec<FusionGroup> {
    let mut groups: Vec<FusionGroup> = Vec::new();
    let mut group_of: HashMap<Id, usize> = HashMap::new();
    let mut latest: HashMap<Domain, usize> = HashMap::new();
    for &id in ids {
        let (node, domain) = (&nodes[id], Domain::of(&nodes[id]));
        let after = |&arg: &Id| {
            let shares_thread = domain.is_some_and(|domain| domain.keeps_in_thread(nodes, arg));
            Some(group_of.get(&base(nodes, arg))? + usize::from(!shares_thread))
        };
        let earliest = node.args.iter().filter_map(after).max();
        let fits = |&index: &usize| {
            let has_room = |group: &FusionGroup| group.domain == domain && group.operands < KERNEL_OPERANDS;
            Some(index) >= earliest && groups.get(index).is_some_and(has_room)
        };
        let found = domain.and_then(|domain| earliest.into_iter().chain(latest.get(&domain).copied()).find(fits));
        let index = found.unwrap_or_else(|| {
            latest.extend(domain.map(|domain| (domain, groups.len())));
            groups.push(FusionGroup { domain, members: Vec::new(), operands: 0 });
            groups.len() - 1
        });
        groups[index].members.push(id);
        groups[index].operands += node.args.len() + 1;
        group_of.insert(id, index);
    }
    // No step reads a total of its own phase, so narrow totals move to the end, where they can share a dispatch. Wide
    // ones stay, since delaying them would keep their large operands in memory. A scattered total must go there, since the
    // CPU reads its operands after the phase.
    groups.sort_by_key(|group| {
        let node = &nodes[group.members[0]];
        matches!(node, Node { op: Op::Total(_), width: ..=NARROW, .. } | Node { op: Op::ScatterTotal(_), .. })
    });
    groups
}

/// Gives a buffer to each value that is used outside the step that computes it.
fn assign_buffers<'a>(
    nodes: &[Node],
    groups: impl Iterator<Item = &'a FusionGroup>,
    roots: &Roots,
) -> (Vec<Buffer>, HashMap<Id, BufferId>) {
    let (mut buffers, mut held) = (Vec::new(), HashMap::new());
    let mut keep = |id: Id| {
        let Node { ref op, lead, width, .. } = nodes[id];
        if !matches!(op, Op::Constant(_) | Op::Iota | Op::Loop { .. }) {
            held.entry(id).or_insert_with(|| {
                buffers.push(Buffer {
                    lead,
                    width,
                    state: if let Op::State(offset) = op { Some(*offset) } else { None },
                });
                buffers.len() - 1
            });
        }
    };
    for group in groups {
        let operands = group.members.iter().flat_map(|&id| &nodes[id].args).map(|&arg| base(nodes, arg));
        operands.filter(|id| group.members.binary_search(id).is_err()).for_each(&mut keep);
    }
    roots.assignments.iter().for_each(|&(id, _)| keep(id));
    (buffers, held)
}
