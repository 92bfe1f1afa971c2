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

/// Opens the first adapter. Each shader that it compiles must also translate for Metal and Direct3D.
pub fn open(half: bool) -> Gpu {
    let mut gpu = Gpu::open_with(0, half).expect("the tests need a GPU adapter; a software one will do");
    gpu.inspect = Some(crate::translation::assert_translates);
    gpu
}

/// A GPU that computes in f32, after a change to its settings.
pub fn changed_gpu(change: impl FnOnce(&mut Gpu)) -> Device {
    if is_without_gpu() {
        return cpu(1);
    }
    let mut gpu = open(false);
    change(&mut gpu);
    Device::Gpu(Arc::new(gpu))
}

pub fn gpu() -> Device {
    static GPU: LazyLock<Device> = LazyLock::new(|| changed_gpu(|_| ()));
    if is_without_gpu() { cpu(1) } else { GPU.clone() }
}

/// A GPU that gives each step a dispatch of its own. The tests' small graphs would otherwise reach few of those kernels.
pub fn plain_gpu() -> Device {
    static GPU: LazyLock<Device> = LazyLock::new(|| changed_gpu(|gpu| gpu.variants.fusion = false));
    if is_without_gpu() { cpu(1) } else { GPU.clone() }
}

pub fn gpu_with(lower: impl FnOnce(&mut GpuLimits)) -> Device {
    changed_gpu(|gpu| lower(&mut gpu.limits))
}

/// Several devices on one adapter, which share each minibatch.
pub fn gpus(count: usize) -> Device {
    if is_without_gpu() { cpu(count) } else { Device::Gpus((0..count).map(|_| Arc::new(open(false))).collect()) }
}

pub fn devices() -> [(&'static str, Device); 3] {
    [("cpu", cpu(2)), ("gpu", gpu()), ("gpu without fusion", plain_gpu())]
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
