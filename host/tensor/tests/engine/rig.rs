//! Runs one program on given inputs.

use std::sync::{Arc, LazyLock};

use sandlot_tensor::random::Key;
use sandlot_tensor::*;

pub fn cpu(threads: usize) -> Device {
    Device::Cpu(Team::new(threads))
}

/// Whether the CPU stands in for every GPU. QEMU has no Vulkan driver, and Valgrind would spend hours in a software one.
fn is_without_gpu() -> bool {
    std::env::var_os("SANDLOT_TEST_WITHOUT_GPU").is_some()
}

fn open() -> Gpu {
    Gpu::open(0).expect("the tests need a GPU adapter; a software one will do")
}

pub fn gpu() -> Device {
    static GPU: LazyLock<Device> = LazyLock::new(|| gpu_with(|_| ()));
    if is_without_gpu() { cpu(1) } else { GPU.clone() }
}

pub fn gpu_with(lower: impl FnOnce(&mut GpuLimits)) -> Device {
    if is_without_gpu() {
        return cpu(1);
    }
    let mut gpu = open();
    lower(&mut gpu.limits);
    Device::Gpu(Arc::new(gpu))
}

/// Several devices on one adapter, which share each minibatch.
pub fn gpus(count: usize) -> Device {
    if is_without_gpu() { cpu(count) } else { Device::Gpus((0..count).map(|_| Arc::new(open())).collect()) }
}

pub fn devices() -> [(&'static str, Device); 2] {
    [("cpu", cpu(2)), ("gpu", gpu())]
}

pub fn pass() -> Pass {
    Pass { key: Key::new(1), shuffle: false, first_row: 0 }
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let scale = expected.iter().fold(1.0, |scale: f32, value| scale.max(value.abs()));
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= tolerance * scale, "{what}: value {index} is {a}, not {e}");
    }
}

enum Output {
    Column(Column, Lead),
    Variable(Variable),
}

pub struct Rig {
    pub graph: Graph,
    pub program: Program,
    pub time: usize,
    pub batch: usize,
    pub valid: Option<Column>,
    pub columns: Vec<(Column, Vec<f32>)>,
    outputs: Vec<Output>,
}

impl Rig {
    pub fn new(view: View, time: usize, batch: usize) -> Self {
        let mut graph = Graph::default();
        let program = graph.program("test", view).unwrap();
        Self { graph, program, time, batch, valid: None, columns: Vec::new(), outputs: Vec::new() }
    }

    pub fn len(&self, shape: &Shape) -> usize {
        shape.width() * [1, self.batch, self.time * self.batch][shape.lead as usize]
    }

    pub fn column(&mut self, dims: &[usize], values: Vec<f32>) -> (Column, Tensor) {
        let name = format!("in{}", self.columns.len());
        let column = self.graph.declare(&name, Dtype::F32, dims).unwrap();
        self.columns.push((column, values));
        (column, self.graph.read(self.program, &name).unwrap())
    }

    /// For a program that sees the whole table.
    pub fn input(&mut self, shape: &Shape, values: Vec<f32>) -> Tensor {
        match shape.lead {
            Lead::None => self.graph.constant(&shape.dims, values).unwrap(),
            Lead::Steps => self.column(&shape.dims, values).1,
            Lead::Batch => {
                let steps = self.column(&shape.dims, values.repeat(self.time)).1;
                self.graph.first(steps).unwrap()
            }
        }
    }

    pub fn output(&mut self, x: Tensor) {
        let (name, shape) = (format!("out{}", self.outputs.len()), self.graph.shape(x).unwrap());
        self.outputs.push(if shape.lead == Lead::None {
            let variable = self.graph.variable(&name, Role::Progress, &shape.dims, Init::Fill(0.0)).unwrap();
            self.graph.assign(self.program, variable, x).unwrap();
            Output::Variable(variable)
        } else {
            Output::Column(self.graph.write(self.program, &name, x).unwrap(), shape.lead)
        });
    }

    pub fn engine(&self, device: &Device) -> Result<Engine> {
        let workload = Workload {
            programs: &[self.program],
            time: self.time,
            batch: self.batch,
            exploring: true,
            valid: self.valid,
        };
        let mut engine = Engine::new(device, &self.graph, workload)?;
        engine.write(0, &self.graph.initial_state(Key::new(0)))?;
        self.columns.iter().for_each(|(column, values)| engine.table_mut().values(*column).copy_from_slice(values));
        engine.upload()?;
        Ok(engine)
    }

    pub fn run(&self, device: &Device) -> Vec<Vec<f32>> {
        self.run_passes(device, &[pass()])
    }

    pub fn run_passes(&self, device: &Device, passes: &[Pass]) -> Vec<Vec<f32>> {
        let mut engine = self.engine(device).unwrap();
        passes.iter().for_each(|&pass| engine.run(self.program, pass).unwrap());
        engine.download().unwrap();
        let state = engine.state().unwrap();
        let read = |output: &Output| match *output {
            Output::Variable(variable) => state[self.graph.info(variable).unwrap().range.clone()].to_vec(),
            Output::Column(column, lead) => engine.table().values(column)
                [..self.len(&Shape::new(lead, &*self.graph.column_spec(column).dims))]
                .to_vec(),
        };
        self.outputs.iter().map(read).collect()
    }
}

/// The sum of every value of a tensor.
pub fn total(graph: &mut Graph, x: Tensor) -> Result<Tensor> {
    let flat = graph.reshape(x, &[graph.shape(x)?.width()])?;
    let row = graph.reduce(Fold::Sum, flat, 0)?;
    graph.reduce_batch(Fold::Sum, row)
}

/// Nests calls on a graph, which Rust's borrowing otherwise forbids: `call!(g, binary(Add, unary(Exp, x), y))`.
macro_rules! call {
    ($g:ident, $method:ident($($args:tt)*)) => { $crate::rig::call!(@ $g, $method, [] $($args)*) };
    (@ $g:ident, $method:ident, [$($done:ident)*]) => { $g.$method($($done),*)? };
    (@ $g:ident, $method:ident, [$($done:ident)*] $inner:ident($($args:tt)*) $(, $($rest:tt)*)?) => {{
        let arg = $crate::rig::call!($g, $inner($($args)*));
        $crate::rig::call!(@ $g, $method, [$($done)* arg] $($($rest)*)?)
    }};
    (@ $g:ident, $method:ident, [$($done:ident)*] $value:expr $(, $($rest:tt)*)?) => {{
        let arg = $value;
        $crate::rig::call!(@ $g, $method, [$($done)* arg] $($($rest)*)?)
    }};
}
pub(crate) use call;
