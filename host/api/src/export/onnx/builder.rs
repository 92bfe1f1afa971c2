//! Appends operators to an ONNX graph, or to the body of a loop in it. Values are referred to by their names.

use super::messages::{Attribute, Element, Graph, Model, Node, OperatorSet, Tensor};

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

pub struct Builder {
    /// The outermost graph. It holds the constants of the loops too.
    pub graph: Graph,
    /// The operators of each loop that is being written, outermost first.
    pub bodies: Vec<Vec<Node>>,
    /// The number of loops that the next operator lies in.
    pub depth: usize,
    /// The number of operators so far, which makes their results' names unique.
    count: usize,
}

impl Builder {
    pub fn new(name: String) -> Self {
        Self { graph: Graph { name, ..Graph::default() }, bodies: Vec::new(), depth: 0, count: 0 }
    }

    pub fn finish(self) -> Model {
        Model {
            ir_version: IR_VERSION,
            producer_name: "sandlot".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: self.graph,
            opset_import: OperatorSet { version: OPSET },
            metadata_props: Vec::new(),
        }
    }

    /// An operator whose results have these names.
    pub fn named(&mut self, outputs: &[&str], operator: &str, inputs: &[&str], attribute: Vec<Attribute>) {
        let [input, output] = [inputs, outputs].map(|names| names.iter().map(ToString::to_string).collect());
        let nodes = self.depth.checked_sub(1).map_or(&mut self.graph.node, |body| &mut self.bodies[body]);
        nodes.push(Node { input, output, op_type: operator.into(), attribute });
        self.count += 1;
    }

    /// A name for a result of the next operator.
    pub fn next_name(&self, operator: &str) -> String {
        format!("{}_{}", operator.to_lowercase(), self.count)
    }

    pub fn add(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let name = self.next_name(operator);
        self.named(&[&name], operator, inputs, attributes);
        name
    }

    /// An operator without attributes.
    pub fn call(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.add(operator, inputs, Vec::new())
    }

    /// An operator whose second input is one number.
    pub fn with_number(&mut self, operator: &str, x: &str, number: f32) -> String {
        let number = self.floats(&[number]);
        self.call(operator, &[x, &number])
    }

    /// `x` where the condition holds, and else one number.
    pub fn or_number(&mut self, condition: &str, x: &str, number: f32) -> String {
        let number = self.floats(&[number]);
        self.call("Where", &[condition, x, &number])
    }

    /// Whether each value of `x` is an integer from `low` up to but not including `high`.
    pub fn is_integer_within(&mut self, x: &str, low: f32, high: f32) -> String {
        let whole = self.call("Floor", &[x]);
        let is_whole = self.call("Equal", &[x, &whole]);
        let bounds = [self.with_number("GreaterOrEqual", x, low), self.with_number("Less", x, high)];
        let is_within = self.call("And", &[&bounds[0], &bounds[1]]);
        self.call("And", &[&is_whole, &is_within])
    }

    pub fn constant(&mut self, element: Element, dims: Vec<i64>, bytes: &[u8]) -> String {
        let name = format!("constant_{}", self.graph.initializer.len());
        self.graph.initializer.push(Tensor {
            dims,
            data_type: element as i32,
            name: name.clone(),
            raw_data: bytes.into(),
        });
        name
    }

    pub fn floats(&mut self, values: &[f32]) -> String {
        self.constant(Element::Float, vec![1, values.len() as i64], bytemuck::cast_slice(values))
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        self.constant(Element::Int64, vec![values.len() as i64], bytemuck::cast_slice(values))
    }

    /// An operator whose further inputs are lists of integers.
    pub fn with(&mut self, operator: &str, x: &str, lists: &[&[usize]]) -> String {
        let lists = Vec::from_iter(
            lists.iter().map(|list| self.integers(&Vec::from_iter(list.iter().map(|&value| value as i64)))),
        );
        self.add(operator, &Vec::from_iter([x].into_iter().chain(lists.iter().map(String::as_str))), Vec::new())
    }

    /// Keeps the rows, and gives each these axes. To `Reshape`, a size of 0 is the one that it has.
    pub fn view(&mut self, x: &str, dims: &[usize]) -> String {
        self.with("Reshape", x, &[&[&[0], dims].concat()])
    }

    pub fn cast(&mut self, x: &str, element: Element) -> String {
        self.add("Cast", &[x], vec![Attribute::int("to", element as i64)])
    }

    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.add("Transpose", &[x], vec![Attribute::ints("perm", order)])
    }
}
