//! A model as ONNX. Each step is a matrix of floats, with a row for each of the batch, or one that they all share.

mod messages;

use prost::Message;
use sandlot_sandbox::{Error, Part, Result, Space};
use sandlot_tensor::Dtype;
use sandlot_tensor::portable::{Action, Function, Geometry, Step};

use self::messages::{Attribute, Element, Entry, Graph, Node, OperatorSet, Tensor, ValueInfo};
use super::Policy;
use super::model::Model;

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
/// `[batch, 1]`.
const ROWS: &str = "rows";

pub fn encode(policy: &Policy, model: &Model) -> Result<Vec<u8>> {
    let mut graph = Graph { name: policy.name(), ..Graph::default() };
    let visible = Vec::from_iter(policy.raw.observation.iter().filter(|part| !part.critic_only));
    let (masked, mut inputs) = (Vec::from_iter(policy.raw.masked()), Vec::new());
    let mut declare = |column: String, alone: bool, element, dims: &[usize]| {
        let name = if alone { column.split('.').next().unwrap_or_default() } else { &column };
        inputs.push((column.clone(), graph.take(name, element, dims)));
    };
    visible
        .iter()
        .for_each(|part| declare(format!("obs.{}", part.name), visible.len() == 1, observed(part), &part.space.dims()));
    masked.iter().for_each(|part| {
        declare(format!("mask.{}", part.name), masked.len() == 1, Element::Bool, &[part.mask_width()])
    });
    model
        .state
        .iter()
        .for_each(|&step| declare("state".into(), true, Element::Float, &[model.program.steps[step].width]));
    if model.program.steps.iter().any(|step| step.action == Action::Input("last_reward".into())) {
        declare("last_reward".into(), true, Element::Float, &[]);
    }
    let rows = [graph.add("Shape", &[&inputs[0].1], vec![Attribute::int("end", 1)]), graph.integers(&[1])];
    graph.named(ROWS, "Concat", &[&rows[0], &rows[1]], vec![Attribute::int("axis", 0)]);

    let mut names = Vec::<String>::new();
    for step in &model.program.steps {
        let operands = Vec::from_iter(step.operands.iter().map(|&operand| &*names[operand]));
        let widths = Vec::from_iter(step.operands.iter().map(|&operand| model.program.steps[operand].width));
        names.push(match &step.action {
            Action::Input(column) => {
                inputs.iter().find(|(own, _)| own == column).map(|(_, name)| name.clone()).unwrap_or_default()
            }
            Action::Numbers(offset) => graph.floats(&model.program.numbers[*offset..][..step.width]),
            Action::Random => return Err(Error::new("its greedy action is random")),
            _ => graph.compute(step, &operands, &widths),
        });
    }
    for (part, &step) in policy.raw.action.iter().zip(&model.actions) {
        let name = if model.actions.len() == 1 { "action".into() } else { format!("action.{}", part.name) };
        graph.give(
            &name,
            &names[step],
            if part.space.dtype() == Dtype::F32 { Element::Float } else { Element::Int64 },
            &part.space.dims(),
        );
    }
    model
        .state
        .iter()
        .for_each(|&step| graph.give("next_state", &names[step], Element::Float, &[model.program.steps[step].width]));
    let model = messages::Model {
        ir_version: IR_VERSION,
        producer_name: "sandlot".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph,
        opset_import: OperatorSet { version: OPSET },
        metadata_props: policy.metadata().into_iter().map(|(key, value)| Entry { key, value }).collect(),
    };
    Ok(model.encode_to_vec())
}

fn observed(part: &Part) -> Element {
    match part.space {
        Space::Box { dtype: Dtype::F32, .. } => Element::Float,
        Space::Box { dtype: Dtype::U8, .. } => Element::Uint8,
        Space::Box { .. } => Element::Int32,
        _ => Element::Int64,
    }
}

impl Graph {
    fn named(&mut self, output: &str, operator: &str, inputs: &[&str], attribute: Vec<Attribute>) -> String {
        self.node.push(Node {
            input: inputs.iter().map(ToString::to_string).collect(),
            output: output.into(),
            op_type: operator.into(),
            attribute,
        });
        output.into()
    }

    fn add(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        self.named(&format!("{}_{}", operator.to_lowercase(), self.node.len()), operator, inputs, attributes)
    }

    fn constant(&mut self, element: Element, dims: Vec<i64>, bytes: &[u8]) -> String {
        let name = format!("constant_{}", self.initializer.len());
        self.initializer.push(Tensor { dims, data_type: element as i32, name: name.clone(), raw_data: bytes.into() });
        name
    }

    fn floats(&mut self, values: &[f32]) -> String {
        self.constant(Element::Float, vec![1, values.len() as i64], bytemuck::cast_slice(values))
    }

    fn integers(&mut self, values: &[i64]) -> String {
        self.constant(Element::Int64, vec![values.len() as i64], bytemuck::cast_slice(values))
    }

    /// An operator whose further inputs are lists of integers.
    fn with(&mut self, operator: &str, x: &str, lists: &[&[usize]]) -> String {
        let lists = Vec::from_iter(
            lists.iter().map(|list| self.integers(&Vec::from_iter(list.iter().map(|&value| value as i64)))),
        );
        self.add(operator, &Vec::from_iter([x].into_iter().chain(lists.iter().map(String::as_str))), Vec::new())
    }

    /// Keeps the rows, and gives each these axes. To `Reshape`, a size of 0 is the one that it has.
    fn view(&mut self, x: &str, dims: &[usize]) -> String {
        self.with("Reshape", x, &[&[&[0], dims].concat()])
    }

    fn cast(&mut self, x: &str, element: Element) -> String {
        self.add("Cast", &[x], vec![Attribute::int("to", element as i64)])
    }

    fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.add("Transpose", &[x], vec![Attribute::ints("perm", order)])
    }

    fn take(&mut self, name: &str, element: Element, dims: &[usize]) -> String {
        self.input.push(ValueInfo::batched(name, element, dims));
        let floats = self.cast(name, Element::Float);
        self.view(&floats, &[dims.iter().product()])
    }

    fn give(&mut self, name: &str, x: &str, element: Element, dims: &[usize]) {
        self.output.push(ValueInfo::batched(name, element, dims));
        let shaped = self.view(x, dims);
        self.named(name, "Cast", &[&shaped], vec![Attribute::int("to", element as i64)]);
    }

    fn compute(&mut self, step: &Step, operands: &[&str], widths: &[usize]) -> String {
        let x = operands[0];
        let shaped = match step.action {
            Action::Apply(function) => return self.apply(function, operands),
            Action::Repeat([outer, len, inner]) => {
                let x = self.view(x, &[outer, 1, inner]);
                self.with("Expand", &x, &[&[1, 1, len, 1]])
            }
            Action::Slice(axis, start, len) => {
                let x = self.view(x, &axis);
                self.with("Slice", &x, &[&[start], &[start + len], &[2]])
            }
            Action::Permute(ref dims, ref order) => {
                let x = self.view(x, dims);
                self.transpose(&x, &Vec::from_iter([0].into_iter().chain(order.iter().map(|axis| axis + 1))))
            }
            Action::Reduce(function, axis) => match (self.view(x, &axis), function) {
                (x, Function::Add) => self.with("ReduceSum", &x, &[&[2]]),
                (x, _) => self.add("ReduceMax", &[&x], vec![Attribute::ints("axes", &[2])]),
            },
            Action::Concat(runs) => {
                let parts = Vec::from_iter(
                    operands.iter().zip(widths).map(|(part, width)| self.view(part, &[runs, width / runs])),
                );
                self.add("Concat", &Vec::from_iter(parts.iter().map(String::as_str)), vec![Attribute::int("axis", 2)])
            }
            Action::Convolve(geometry) => self.convolve(geometry, operands),
            Action::Spread | Action::Input(_) | Action::Numbers(_) | Action::Random => {
                return self.add("Expand", &[x, ROWS], Vec::new());
            }
        };
        self.view(&shaped, &[step.width])
    }

    fn apply(&mut self, function: Function, operands: &[&str]) -> String {
        let truth = match function {
            Function::Select => {
                let condition = self.cast(operands[0], Element::Bool);
                return self.add("Where", &[&condition, operands[1], operands[2]], Vec::new());
            }
            Function::Finite => {
                let sizes = [self.add("Abs", operands, Vec::new()), self.floats(&[f32::MAX])];
                self.add("LessOrEqual", &[&sizes[0], &sizes[1]], Vec::new())
            }
            Function::Less | Function::LessOrEqual | Function::Equal => {
                self.add(&format!("{function:?}"), operands, Vec::new())
            }
            // The others have ONNX's names.
            _ => return self.add(&format!("{function:?}"), operands, Vec::new()),
        };
        self.cast(&truth, Element::Float)
    }

    fn convolve(
        &mut self,
        Geometry { image, kernel, stride, padding, inputs, outputs }: Geometry,
        operands: &[&str],
    ) -> String {
        let x = self.view(operands[0], &[image[0], image[1], inputs]);
        let product = if (kernel, stride, padding) == ([1, 1], [1, 1], [0, 0]) {
            let weights = self.with("Reshape", operands[1], &[&[inputs, outputs]]);
            self.add("MatMul", &[&x, &weights], Vec::new())
        } else {
            let weights = self.with("Reshape", operands[1], &[&[kernel[0], kernel[1], inputs, outputs]]);
            let (x, weights) = (self.transpose(&x, &[0, 3, 1, 2]), self.transpose(&weights, &[3, 2, 0, 1]));
            let result = self.add(
                "Conv",
                &[&x, &weights],
                vec![Attribute::ints("strides", &stride), Attribute::ints("pads", &padding.repeat(2))],
            );
            self.transpose(&result, &[0, 2, 3, 1])
        };
        operands.get(2).map_or(product.clone(), |bias| self.add("Add", &[&product, bias], Vec::new()))
    }
}
