//! A portable program as ONNX operators. Each step is a matrix of floats, with a row for each of the batch, or one that
//! they all share.

use sandlot_tensor::portable::{Action, Function, Geometry, Portable, Step};

use super::builder::Builder;
use super::messages::{Attribute, Element, Graph, Shape, ValueInfo};

/// The name of the value `[batch, 1]`, the shape of one number for each row.
pub const ROWS: &str = "rows";

/// The result of a step.
#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub width: usize,
    /// Whether it has a row for each of the batch.
    pub is_batched: bool,
    /// The number of loops that it is computed in. A step that depends on no carry of a loop lies outside that loop.
    depth: usize,
}

impl Builder {
    /// Appends a program, and returns the name of each step's result, or `None` if the program draws random numbers.
    /// `inputs` holds each input column with the name of its value. There must be at least one.
    pub fn program(&mut self, program: &Portable, inputs: &[(String, String)]) -> Option<Vec<String>> {
        let rows = [self.add("Shape", &[&inputs[0].1], vec![Attribute::int("end", 1)]), self.integers(&[1])];
        self.named(&[ROWS], "Concat", &[&rows[0], &rows[1]], vec![Attribute::int("axis", 0)]);
        let mut values = Vec::<Value>::new();
        for (number, step) in program.steps.iter().enumerate() {
            let operands = Vec::from_iter(step.operands.iter().map(|&operand| &values[operand]));
            let mut is_batched = operands.iter().any(|operand| operand.is_batched);
            self.depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
            let name = match step.action {
                Action::Input(ref column) => {
                    is_batched = true;
                    inputs.iter().find(|(own, _)| own == column).map(|(_, name)| name.clone()).unwrap_or_default()
                }
                Action::Numbers(offset) => self.floats(&program.numbers[offset..][..step.width]),
                Action::Random => return None,
                Action::Spread => {
                    is_batched = true;
                    self.call("Expand", &[&operands[0].name, ROWS])
                }
                Action::Carry(slot) => {
                    self.bodies.extend((slot == 0).then(Vec::new));
                    self.depth = self.bodies.len();
                    format!("carry_{number}")
                }
                Action::Loop(count, stops) => {
                    let (carries, next) = operands.split_at(operands.len() / 2);
                    let initial = step.operands[..carries.len()].iter().map(|&carry| program.steps[carry].operands[0]);
                    self.end_loop(count, stops, [&Vec::from_iter(initial.map(|step| &values[step])), carries, next])
                }
                Action::Looped(slot) => format!("{}_{slot}", operands[0].name),
                _ => self.compute(step, &operands),
            };
            values.push(Value { name, width: step.width, is_batched, depth: self.depth });
        }
        self.depth = 0;
        Some(values.into_iter().map(|value| value.name).collect())
    }

    /// Makes the innermost body a `Loop`. Its results have the name that this returns, with `_0`, `_1` and so on.
    fn end_loop(&mut self, count: usize, stops: bool, [initial, carries, next]: [&[&Value]; 3]) -> String {
        let (name, always) = (self.next_name("Loop"), self.constant(Element::Bool, Vec::new(), &[1]));
        let scalar = |name: &str, element| ValueInfo::new(name, element, Some(Shape::default()));
        let matrix = |name: &str| ValueInfo::new(name, Element::Float, None);
        let goes_on = if stops {
            let any = self.add("ReduceMax", &[&next[next.len() - 1].name], vec![Attribute::int("keepdims", 0)]);
            self.cast(&any, Element::Bool)
        } else {
            self.call("Identity", &[&format!("{name}_goes_on")])
        };
        let mut input =
            vec![scalar(&format!("{name}_round"), Element::Int64), scalar(&format!("{name}_goes_on"), Element::Bool)];
        input.extend(carries.iter().map(|carry| matrix(&carry.name)));
        // An output of a body must be computed in that body, and be no other output.
        let mut output = vec![scalar(&goes_on, Element::Bool)];
        output.extend(next.iter().map(|next| matrix(&self.call("Identity", &[&next.name]))));
        let body = Graph {
            name: name.clone(),
            node: self.bodies.pop().unwrap_or_default(),
            input,
            output,
            initializer: Vec::new(),
        };

        self.depth = self.bodies.len();
        let count = self.constant(Element::Int64, Vec::new(), &(count as i64).to_le_bytes());
        let inputs = Vec::from_iter(
            [&count, &always].into_iter().chain(initial.iter().map(|value| &value.name)).map(String::as_str),
        );
        let results = Vec::from_iter((0..carries.len()).map(|slot| format!("{name}_{slot}")));
        self.named(
            &Vec::from_iter(results.iter().map(String::as_str)),
            "Loop",
            &inputs,
            vec![Attribute::graph("body", body)],
        );
        name
    }

    /// Appends a step that depends on its operands alone.
    fn compute(&mut self, step: &Step, operands: &[&Value]) -> String {
        let names = Vec::from_iter(operands.iter().map(|operand| operand.name.as_str()));
        let x = names[0];
        let shaped = match step.action {
            Action::Apply(function) => return self.apply(function, &names, step.width),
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
                (x, _) => self.greatest(&x),
            },
            Action::Concat(runs) => {
                let parts =
                    Vec::from_iter(operands.iter().map(|part| self.view(&part.name, &[runs, part.width / runs])));
                self.add("Concat", &Vec::from_iter(parts.iter().map(String::as_str)), vec![Attribute::int("axis", 2)])
            }
            Action::Convolve(geometry) => self.convolve(geometry, &names),
            Action::Deconvolve(geometry) => self.deconvolve(geometry, x, names[1]),
            Action::MatMul([groups, m, k, n]) => {
                let (a, b) = (self.view(x, &[groups, m, k]), self.view(names[1], &[groups, k, n]));
                self.call("MatMul", &[&a, &b])
            }
            Action::Gather(axis) => self.gather(axis, operands[0], operands[1]),
            Action::Scatter(axis, adds) => self.scatter(axis, adds, [operands[0], operands[1], operands[2]]),
            Action::TopK(len, count) => self.top_k(operands[0], len, count),
            _ => unreachable!("`program` takes the other steps"),
        };
        self.view(&shaped, &[step.width])
    }

    /// The maximum along axis 2. `ReduceMax` may drop a NaN, so the sum of the NaNs, which is 0 without any, is added.
    fn greatest(&mut self, x: &str) -> String {
        let (is_nan, zero) = (self.add("IsNaN", &[x], Vec::new()), self.floats(&[0.0]));
        let nans = self.add("Where", &[&is_nan, x, &zero], Vec::new());
        let nan = self.with("ReduceSum", &nans, &[&[2]]);
        let greatest = self.add("ReduceMax", &[x], vec![Attribute::ints("axes", &[2])]);
        self.add("Add", &[&greatest, &nan], Vec::new())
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

    fn deconvolve(
        &mut self,
        Geometry { image, kernel, stride, padding, inputs, outputs }: Geometry,
        y: &str,
        weights: &str,
    ) -> String {
        let travel = [0, 1].map(|i| image[i] + 2 * padding[i] - kernel[i]);
        let y = self.view(y, &[travel[0] / stride[0] + 1, travel[1] / stride[1] + 1, outputs]);
        let weights = self.with("Reshape", weights, &[&[kernel[0], kernel[1], inputs, outputs]]);
        let (y, weights) = (self.transpose(&y, &[0, 3, 1, 2]), self.transpose(&weights, &[3, 2, 0, 1]));
        let attributes = vec![
            Attribute::ints("strides", &stride),
            Attribute::ints("pads", &padding.repeat(2)),
            Attribute::ints("output_padding", &[0, 1].map(|i| travel[i] % stride[i])),
        ];
        let result = self.add("ConvTranspose", &[&y, &weights], attributes);
        self.transpose(&result, &[0, 2, 3, 1])
    }
}
