//! Times one work of `layers.py` on the CPU back end: `layers WORK THREADS`. `peers/layers.py` has the same works.

use std::time::Instant;

use sandlot_tensor::Binary::{Add, Mul, Sub};
use sandlot_tensor::Unary::Relu;
use sandlot_tensor::random::Key;
use sandlot_tensor::*;

/// A graph with one program, and the parameters made so far.
struct Network {
    g: Graph,
    program: Program,
    parameters: Vec<Variable>,
}

impl Network {
    fn parameter(&mut self, dims: &[usize], init: Init) -> Result<Tensor> {
        let variable = self.g.variable(&format!("p{}", self.parameters.len()), Role::Parameter, dims, init)?;
        self.parameters.push(variable);
        Ok(self.g.info(variable)?.value)
    }

    fn input(&mut self, name: &str, dims: &[usize]) -> Result<Tensor> {
        self.g.declare(name, Dtype::F32, dims)?;
        self.g.read(self.program, name)
    }

    /// A dense layer, or a 3 × 3 convolution.
    fn layer(&mut self, x: Tensor, kernel: &[usize], outputs: usize) -> Result<Tensor> {
        let inputs = *self.g.shape(x)?.dims.last().expect("a layer's input has an axis");
        let bound = ((inputs * kernel.iter().product::<usize>()) as f32).powf(-0.5);
        let weight = self.parameter(&[kernel, &[inputs, outputs]].concat(), Init::Uniform(bound))?;
        let bias = Some(self.parameter(&[outputs], Init::Uniform(bound))?);
        if kernel.is_empty() { self.g.linear(x, weight, bias) } else { self.g.conv2d(x, weight, bias, [1; 2], [1; 2]) }
    }

    fn after_relu(&mut self, x: Tensor, kernel: &[usize], outputs: usize) -> Result<Tensor> {
        let x = self.g.unary(Relu, x)?;
        self.layer(x, kernel, outputs)
    }

    fn norm(&mut self, x: Tensor) -> Result<Tensor> {
        let (gain, bias) = (self.parameter(&[64], Init::Fill(1.0))?, self.parameter(&[64], Init::Fill(0.0))?);
        let x = self.g.layer_norm(x, 1e-5)?;
        let x = self.g.binary(Mul, x, gain)?;
        self.g.binary(Add, x, bias)
    }

    /// A projection of each entity, split among the heads, with its axes in this order.
    fn heads(&mut self, x: Tensor, order: [usize; 3]) -> Result<Tensor> {
        let x = self.layer(x, &[], 64)?;
        let x = self.g.reshape(x, &[16, 4, 16])?;
        self.g.permute(x, &order)
    }

    fn attention(&mut self) -> Result<Tensor> {
        let x = self.input("x", &[16, 8])?;
        let mut x = self.layer(x, &[], 64)?;
        for _ in 0..2 {
            let h = self.norm(x)?;
            let (query, key, value) = (self.heads(h, [1, 0, 2])?, self.heads(h, [1, 2, 0])?, self.heads(h, [1, 0, 2])?);
            let (scores, scale) = (self.g.matmul(query, key)?, self.g.scalar(0.25)?);
            let scores = self.g.binary(Mul, scores, scale)?;
            let weights = self.g.softmax(scores)?;
            let h = self.g.matmul(weights, value)?;
            let h = self.g.permute(h, &[1, 0, 2])?;
            let h = self.g.reshape(h, &[16, 64])?;
            let h = self.layer(h, &[], 64)?;
            x = self.g.binary(Add, x, h)?;
            let h = self.norm(x)?;
            let h = self.layer(h, &[], 128)?;
            let h = self.after_relu(h, &[], 64)?;
            x = self.g.binary(Add, x, h)?;
        }
        self.g.mean_along(x, 0)
    }

    fn resnet(&mut self) -> Result<Tensor> {
        let mut x = self.input("x", &[64, 64, 3])?;
        for channels in [16, 32, 32] {
            x = self.layer(x, &[3, 3], channels)?;
            x = self.g.max_pool2d(x, [3; 2], [2; 2], [1; 2])?;
            for _ in 0..2 {
                let h = self.after_relu(x, &[3, 3], channels)?;
                let h = self.after_relu(h, &[3, 3], channels)?;
                x = self.g.binary(Add, x, h)?;
            }
        }
        let x = self.g.reshape(x, &[8 * 8 * 32])?;
        self.after_relu(x, &[], 256)
    }

    fn embedding(&mut self) -> Result<Tensor> {
        let (x, classes) = (self.input("x", &[])?, self.g.scalar(100_000.0)?);
        let x = self.g.binary(Mul, x, classes)?;
        let (index, table) = (self.g.unary(Unary::Floor, x)?, self.parameter(&[100_000, 32], Init::Normal(1.0))?);
        let x = self.g.embedding(table, index)?;
        self.layer(x, &[], 64)
    }

    /// Makes the program a step of Adam, with a clipped gradient, on the squared error of a linear head.
    fn regress(&mut self, features: Tensor) -> Result<()> {
        let (guess, target) = (self.after_relu(features, &[], 1)?, self.input("target", &[1])?);
        let g = &mut self.g;
        let error = g.binary(Sub, guess, target)?;
        let square = g.binary(Mul, error, error)?;
        let step = Step {
            loss: g.mean_batch(square, None)?,
            rate: g.scalar(1e-4)?,
            max_norm: Some(g.scalar(0.5)?),
            gate: None,
        };
        let method = Method::Adam { betas: [0.9, 0.999], epsilon: 1e-5, weight_decay: 0.0 };
        let adam = g.optimizer("adam", method, &self.parameters)?;
        g.minimize(self.program, adam, step).map(drop)
    }

    fn product(&mut self) -> Result<()> {
        let (a, b) = (self.parameter(&[64, 64], Init::Normal(1.0))?, self.parameter(&[64, 64], Init::Normal(1.0))?);
        let (product, result) =
            (self.g.linear(a, b, None)?, self.g.variable("result", Role::Statistic, &[64, 64], Init::Fill(0.0))?);
        self.g.assign(self.program, result, product)
    }
}

/// The mean seconds of a call, over about a second after a first call.
fn seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let (start, mut calls) = (Instant::now(), 0.0);
    while start.elapsed().as_secs() < 1 {
        work()?;
        calls += 1.0;
    }
    Ok(start.elapsed().as_secs_f64() / calls)
}

fn time(work: &str, threads: usize) -> Result<f64> {
    let (mut g, batch, key) = (Graph::default(), if work == "resnet" { 128 } else { 256 }, Key::new(0));
    let mut network = Network { program: g.program(work, View::Steps(batch))?, g, parameters: Vec::new() };
    match work {
        "attention" => network.attention().and_then(|features| network.regress(features))?,
        "resnet" => network.resnet().and_then(|features| network.regress(features))?,
        "embedding" => network.embedding().and_then(|features| network.regress(features))?,
        "product" => network.product()?,
        "orthogonal" => {
            network.parameter(&[2048, 2048], Init::Orthogonal(1.0))?;
            return seconds(|| {
                std::hint::black_box(network.g.initial_state(key));
                Ok(())
            });
        }
        _ => panic!("there is no work `{work}`"),
    }
    let Network { g, program, .. } = network;
    let workload = Workload { programs: &[program], time: 1, batch, exploring: false, valid: None };
    let mut engine = Engine::new(&Device::Cpu(Team::new(threads)), &g, workload)?;
    engine.write(0, &g.initial_state(key))?;
    for (column, stream) in g.columns().zip(0..) {
        let values =
            Vec::from_iter((0..engine.table().values::<f32>(column).len() as u32).map(|at| key.uniform(at, stream)));
        engine.table_mut().values(column).copy_from_slice(&values);
    }
    engine.upload()?;
    seconds(|| engine.run(program, Pass { key, shuffle: false, first_row: 0 }))
}

fn main() -> Result<()> {
    let [_, work, threads] = &Vec::from_iter(std::env::args())[..] else { panic!("usage: layers WORK THREADS") };
    println!("{{\"seconds\": {}}}", time(work, threads.parse().expect("the threads are a number"))?);
    Ok(())
}
