//! Records tensor operations into a [`Graph`]. Shapes are checked while recording, so that an error reaches the plugin
//! that made it.

mod arrange;
mod distribution;
mod images;
mod indexing;
mod keyed;
mod learning;
mod loops;
mod math;
mod matrices;
mod normalise;
mod numerics;
mod optimizer;
mod orthogonal;
mod program;
mod reduce;
mod sequence;
mod show;
mod variable;

use std::collections::HashMap;
use std::ops::Range;

pub use arrange::Padding;
pub use distribution::Distribution;
pub use keyed::{RowDraws, RowKey};
pub use loops::LoopBody;
pub(crate) use loops::{Body, Loop};
pub use optimizer::{FAULT_STREAK, Health, Method, Optimizer, Step};
pub(crate) use program::Effects;
pub use program::{Metric, Program, View};
pub(crate) use sequence::Scan;
pub use sequence::ScanBody;
pub use show::Printer;
pub(crate) use show::Shows;
pub use variable::{Init, Role, Variable, VariableInfo};

use crate::error::{Result, invalid, require, within};
use crate::op::Op;
use crate::shape::{Lead, Shape};
use crate::table::ColumnSpec;

const MAX_RANK: usize = 8;
const MAX_NAME: usize = 200;
/// A graph may hold this many operands in all for each node that [`GraphLimits::nodes`] allows.
const OPERANDS_PER_NODE: usize = 4;

/// A handle to a recorded value. Any number may be passed: a graph checks each one that it is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tensor(pub u32);

/// Bounds on what a graph can make the host allocate.
#[derive(Debug, Clone, Copy)]
pub struct GraphLimits {
    /// The most operations in the graph, and in one program with its scans unrolled.
    pub nodes: usize,
    /// The most bytes in the variables, in a table, and in one program's working memory.
    pub bytes: usize,
    /// The most arithmetic operations in one run of a program over its table.
    pub operations: usize,
}

impl Default for GraphLimits {
    fn default() -> Self {
        Self { nodes: 1_000_000, bytes: 8 << 30, operations: usize::MAX }
    }
}

/// What a recorded node computes: a primitive, or something that becomes primitives once sizes are known.
#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Op(Op),
    Reshape,
    Random,
    /// The gradient of the first operand at the second.
    Grad,
    /// Of `(x, dense, sparse)`, two equal products of `x`, of which `sparse` looks at the indices behind `x` instead. It
    /// is `sparse` unless a gradient may be taken at `x`.
    Shortcut,
    /// 1 while exploring, 0 when greedy.
    Exploring,
    /// 1 in real rows, 0 in padding.
    Valid,
    /// One step of a sequence, counted from the end if negative. It is checked once the length is known.
    Step(i32),
    /// Stands for a step's input or carry in the body of a scan, or for the round in the body of a loop.
    Placeholder,
    /// Stands for a carry in the body of a loop. The fields index [`Graph::bodies`] and that loop's carries.
    Carried {
        body: usize,
        slot: usize,
    },
    /// One result of a scan or a loop. The fields index [`Graph::bodies`] and that body's results.
    Result {
        body: usize,
        output: usize,
    },
}

/// One recorded operation. A [`Tensor`] is the index of its node.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub kind: Kind,
    pub args: Vec<Tensor>,
    pub shape: Shape,
    /// The program whose columns this node depends on, if any.
    pub program: Option<Program>,
    /// The innermost scan or loop from whose steps or rounds this node's value differs, if any.
    pub body: Option<usize>,
}

/// Tensors, the variables that they read, and the programs that compute them.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(crate) limits: GraphLimits,
    pub(crate) nodes: Vec<Node>,
    pub(crate) labels: HashMap<Tensor, String>,
    /// Every scan and loop, in the order in which they were begun.
    pub(crate) bodies: Vec<Body>,
    /// The bodies that are being recorded, outermost first.
    open: Vec<usize>,
    /// The indices behind each result of [`Graph::one_hot`].
    one_hots: HashMap<Tensor, Tensor>,
    variables: Vec<VariableInfo>,
    variables_by_name: HashMap<String, Variable>,
    columns: Vec<ColumnSpec>,
    programs: Vec<Effects>,
    optimizers: Vec<optimizer::OptimizerState>,
    metrics: Vec<Metric>,
    operands: usize,
    /// After [`Graph::draw_by_row`]: how random numbers are drawn, and the streams that have been given out since.
    draws: Option<(RowDraws, usize)>,
    /// After [`Graph::watch_numerics`]: the offset in the state where programs store the number of their first failed
    /// check.
    pub(crate) numerics: Option<usize>,
    /// Where in a plugin's source each run of nodes was recorded, in the order of the nodes.
    places: Vec<(Range<usize>, String)>,
}

impl Graph {
    /// An empty graph.
    pub fn new(limits: GraphLimits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Whether another graph has recorded the same operations and constants, in the same order.
    pub fn is_same_as(&self, other: &Self) -> bool {
        // As text, a NaN equals itself.
        let text = |graph: &Self| format!("{:?}", (&graph.nodes, &graph.bodies, &graph.variables));
        text(self) == text(other)
    }

    /// The shape of a tensor.
    pub fn shape(&self, x: Tensor) -> Result<Shape> {
        let node = self.nodes.get(x.0 as usize);
        node.map(|node| node.shape.clone()).ok_or_else(|| invalid("tensor", format!("{} is no tensor's handle", x.0)))
    }

    /// Gives a tensor a label, which error messages about it will show.
    pub fn label(&mut self, x: Tensor, label: &str) -> Result<()> {
        self.shape(x)?;
        check_name("label", label)?;
        self.labels.insert(x, label.into());
        Ok(())
    }

    /// A constant scalar. It must not be NaN.
    pub fn scalar(&mut self, value: f32) -> Result<Tensor> {
        require!(!value.is_nan(), "scalar", "the value is NaN");
        self.op(Op::constant(value), &[], Shape::new(Lead::None, []))
    }

    /// 1 when the program runs to explore, 0 when it runs greedily. The other branch of a `select` on it is dropped.
    pub fn exploring(&mut self) -> Result<Tensor> {
        self.push(Kind::Exploring, &[], Shape::new(Lead::None, []))
    }

    /// The value of `x`, with no gradient flowing back through it.
    pub fn detach(&mut self, x: Tensor) -> Result<Tensor> {
        self.op(Op::Detach, &[x], self.shape(x)?)
    }

    /// The gradient of the scalar `of` with respect to `at`; zero if `of` does not depend on `at`.
    pub fn grad(&mut self, of: Tensor, at: Tensor) -> Result<Tensor> {
        self.require_scalar("grad", of)?;
        let shape = self.shape(at)?;
        let [own, other] = [of, at].map(|x| self.nodes[x.0 as usize].body);
        let leaves_loop = own > other && own.is_some_and(|body| matches!(self.bodies[body], Body::Loop(_)));
        require!(!leaves_loop, "grad", "inside a loop, it can be taken only at a tensor that changes with the rounds");
        self.push(Kind::Grad, &[of, at], shape)
    }

    fn require_scalar(&self, operation: &'static str, x: Tensor) -> Result<()> {
        let shape = self.shape(x)?;
        let scalar = shape.lead == Lead::None && shape.width() == 1;
        let cure = if shape.width() == 1 { "take its mean" } else { "reduce its fixed axes too, as `mean_along` does" };
        require!(scalar, operation, "needs one number, not {}; {cure}", self.describe(x));
        Ok(())
    }

    /// A tensor's shape, and its label if it has one, for an error message. The handle must have been checked.
    pub fn describe(&self, x: Tensor) -> String {
        let shape = &self.nodes[x.0 as usize].shape;
        self.labels.get(&x).map_or_else(|| shape.to_string(), |label| format!("{shape} (`{label}`)"))
    }

    fn op(&mut self, op: Op, args: &[Tensor], shape: Shape) -> Result<Tensor> {
        self.push(Kind::Op(op), args, shape)
    }

    /// Records a node, after checking the graph's limits and that its operands come from one program and from no closed
    /// scan or loop.
    fn push(&mut self, kind: Kind, args: &[Tensor], shape: Shape) -> Result<Tensor> {
        within(self.nodes.len() + 1, self.limits.nodes, || "the number of operations in the graph".into())?;
        let most = self.limits.nodes.saturating_mul(OPERANDS_PER_NODE);
        within(self.operands + args.len(), most, || "the number of operands in the graph".into())?;
        self.operands += args.len();
        self.check_shape(&shape)?;
        let (mut program, mut body) = (None, None);
        for &arg in args {
            let node = &self.nodes[arg.0 as usize];
            if let (Some(one), Some(other)) = (program, node.program) {
                self.require_same_program("tensor", one, other)?;
            }
            program = program.or(node.program);
            body = body.max(node.body);
            self.require_reachable(arg)?;
        }
        let in_scan = self.open_scan().is_some_and(|scan| body >= Some(scan));
        require!(!in_scan || shape.lead != Lead::Steps, "scan", "{shape} has a time axis inside the body");
        self.nodes.push(Node { kind, args: args.to_vec(), shape, program, body });
        Ok(Tensor(self.nodes.len() as u32 - 1))
    }

    fn check_shape(&self, shape: &Shape) -> Result<()> {
        within(shape.dims.len(), MAX_RANK, || "the number of a tensor's fixed axes".into())?;
        require!(!shape.dims.contains(&0), "tensor", "{shape} has an empty axis");
        within(shape.width().saturating_mul(4), self.limits.bytes.min(u32::MAX as usize), || {
            format!("the size in bytes of a tensor {shape}")
        })
    }
}

fn check_name(operation: &'static str, name: &str) -> Result<()> {
    let printable = !name.is_empty() && name.len() <= MAX_NAME && !name.contains(char::is_control);
    require!(printable, operation, "a name needs 1 to {MAX_NAME} bytes, and no control characters");
    Ok(())
}
