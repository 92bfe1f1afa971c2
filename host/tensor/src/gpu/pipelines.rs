//! Compiles every plan's dispatches, and makes the one bind group that they share.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;

use super::adapter::{Gpu, Variants};
use super::heap::Heap;
use super::launch::{ARGUMENT_WORDS, Launch, Launcher, Rounds, Shader, fill};
use super::memory::Buffer;
use super::stream::Stream;
use super::{memory_order, tuning};
use crate::compile::Plan;
use crate::error::Result;
use crate::table::Table;

/// Offsets into uniform buffers must be multiples of this many words on some devices.
const ALIGNMENT: usize = 64;
/// The fixed cost of a dispatch, expressed in arithmetic operations.
const DISPATCH_WORK: usize = 2_000_000;

/// A compiled kernel with its arguments, ready to be recorded.
pub(super) struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    /// The offset in bytes of the kernel's arguments in the arguments buffer.
    arguments: u32,
    workgroups: [u32; 2],
    work: usize,
    ends: Option<Rounds>,
}

/// The dispatches of a phase in the order in which they run, with those of a loop once for each round.
fn in_order(dispatches: &[Dispatch]) -> impl Iterator<Item = &Dispatch> {
    // Each loop that has done some but not all of its rounds: the index after its end, and the number done.
    let (mut next, mut unfinished) = (0, Vec::new());
    std::iter::from_fn(move || {
        let dispatch = dispatches.get(next)?;
        next += 1;
        if let Some(Rounds { len, count }) = dispatch.ends {
            let done = unfinished.pop_if(|(end, _)| *end == next).map_or(1, |(_, done)| done + 1);
            if done < count {
                unfinished.push((next, done));
                next -= len;
            }
        }
        Some(dispatch)
    })
}

impl Dispatch {
    fn record(&self, pass: &mut wgpu::ComputePass, bind_group: &wgpu::BindGroup) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, bind_group, &[self.arguments]);
        pass.dispatch_workgroups(self.workgroups[0], self.workgroups[1], 1);
    }
}

/// The compiled dispatches of all of a back end's plans.
pub(super) struct Pipelines {
    /// The dispatches by plan, and then by phase. The last phase applies the assignments.
    pub plans: Vec<Vec<Vec<Dispatch>>>,
    bind_group: wgpu::BindGroup,
    /// The uniform buffer that `prelude.wgsl` declares as `minibatch`.
    pub minibatch: Buffer,
    _arguments: Buffer,
}

impl Pipelines {
    /// Compiles every plan. The pages must hold zeros: tuning runs products on them, which then leaves them zeros.
    /// Unless the back end `stops` between phases, each plan counts as having one.
    pub fn new(gpu: &Gpu, plans: &[Plan], table: &Table, heap: &Heap, pages: &[Buffer], stops: bool) -> Result<Self> {
        let (formats, mut launches) = (table.formats(), Vec::new());
        for (plan, own) in plans.iter().zip(&heap.plans) {
            let (columns, table_batch, state) = (&heap.columns, table.batch(), heap.state);
            let (places, parts) = (&own.places, own.parts);
            let launcher =
                Launcher { plan, gpu, places, columns, formats: &formats, table_batch, state, parts, is_slice: false };
            launches.push(launcher.launches(&own.slicings, stops)?);
        }
        Self::of_launches(gpu, &launches, &Vec::from_iter(pages))
    }

    /// Compiles launches, which are given by plan and then by phase, for places in these pages.
    pub fn of_launches(gpu: &Gpu, launches: &[Vec<Vec<Launch>>], pages: &[&Buffer]) -> Result<Self> {
        let (mut words, mut offsets) = (Vec::<u32>::new(), Vec::new());
        for launch in launches.iter().flatten().flatten() {
            offsets.push(words.len() as u32 * 4);
            words.extend(launch.arguments.iter().map(|&word| word as u32));
            words.resize(words.len().next_multiple_of(ALIGNMENT), 0);
        }
        words.resize(words.len() + ARGUMENT_WORDS, 0);
        let uniform = |words| gpu.buffer(words, wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST);
        let (minibatch, arguments) = (uniform(ALIGNMENT)?, uniform(words.len())?);
        gpu.queue.write_buffer(&arguments, 0, bytemuck::cast_slice(&words));

        let mut compiler = Compiler::new(gpu, &minibatch, &arguments, pages);
        let mut offsets = offsets.into_iter();
        let mut of_phase = |phase: &Vec<Launch>| -> Result<Vec<_>> {
            phase.iter().zip(&mut offsets).map(|(launch, offset)| compiler.fastest(launch, offset)).collect()
        };
        let plans = launches.iter().map(|phases| phases.iter().map(&mut of_phase).collect()).collect::<Result<_>>()?;
        tracing::debug!(pipelines = compiler.compiled.len(), "compiled the shaders");
        Ok(Self { plans, bind_group: compiler.bind_group, minibatch, _arguments: arguments })
    }

    /// Records the dispatches of a range of a plan's phases, submitting whenever enough work has built up.
    pub fn record(&self, stream: &mut Stream, plan: usize, phases: Range<usize>) -> Result<()> {
        let mut dispatches = self.plans[plan][phases].iter().flat_map(|phase| in_order(phase)).peekable();
        while dispatches.peek().is_some() {
            let (room, mut work, mut count) = (stream.room(), 0, 0);
            let mut pass = stream.encoder().begin_compute_pass(&Default::default());
            while let Some(dispatch) = dispatches.next_if(|_| work < room) {
                dispatch.record(&mut pass, &self.bind_group);
                (work, count) = (work + dispatch.work, count + 1);
            }
            drop(pass);
            stream.gpu.count(|counts| counts.dispatches += count);
            stream.charge(work)?;
        }
        Ok(())
    }
}

struct Compiler<'a> {
    gpu: &'a Gpu,
    layout: wgpu::PipelineLayout,
    bind_group: wgpu::BindGroup,
    prelude: String,
    /// The pipeline for each shader source, so that equal shaders are compiled once.
    compiled: HashMap<String, wgpu::ComputePipeline>,
    /// The index of the shader that tuning chose, keyed by the source of the first candidate.
    chosen: HashMap<String, usize>,
}

impl<'a> Compiler<'a> {
    fn new(gpu: &'a Gpu, minibatch: &Buffer, arguments: &Buffer, pages: &[&Buffer]) -> Self {
        let device = &gpu.device;
        let bindings = bind_group_layout(device, pages.len());
        let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&bindings)], ..Default::default() };
        let window =
            wgpu::BufferBinding { buffer: arguments, offset: 0, size: NonZeroU64::new(ARGUMENT_WORDS as u64 * 4) };
        let uniforms = [minibatch.as_entire_binding(), wgpu::BindingResource::Buffer(window)];
        let resources = uniforms.into_iter().chain(pages.iter().map(|page| page.as_entire_binding()));
        let entries: Vec<_> =
            resources.zip(0..).map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource }).collect();
        let bind_group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &bindings, entries: &entries });
        gpu.count(|counts| counts.objects += 1);

        let prelude = prelude(gpu.variants, pages.len(), gpu.info.hardware);
        let (compiled, chosen) = Default::default();
        Self { gpu, layout: device.create_pipeline_layout(&layout), bind_group, prelude, compiled, chosen }
    }

    /// Compiles a launch, with the fastest of its candidate shaders.
    fn fastest(&mut self, launch: &Launch, arguments: u32) -> Result<Dispatch> {
        let (gpu, first) = (self.gpu, &launch.shaders[0].source);
        let known = self.chosen.get(first).copied();
        let run = |shader: &Shader, repeats| {
            let (dispatch, mut encoder) = (self.dispatch(shader, arguments, 0)?, gpu.encoder());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            (0..repeats).for_each(|_| dispatch.record(&mut pass, &self.bind_group));
            drop(pass);
            gpu.wait(gpu.submit(encoder.finish())?)
        };
        let index = known.map_or_else(|| tuning::fastest(gpu, &launch.shaders, run), Ok)?;
        self.chosen.insert(first.clone(), index);
        Ok(Dispatch {
            ends: launch.ends,
            ..self.dispatch(&launch.shaders[index], arguments, launch.work + DISPATCH_WORK)?
        })
    }

    fn dispatch(&mut self, shader: &Shader, arguments: u32, work: usize) -> Result<Dispatch> {
        if !self.compiled.contains_key(&shader.source) {
            self.gpu.count(|counts| counts.objects += 1);
            let pipeline = compile(self.gpu, &self.layout, self.prelude.clone() + &shader.source)?;
            self.compiled.insert(shader.source.clone(), pipeline);
        }
        let lines = shader.workgroups.div_ceil(self.gpu.limits.workgroups);
        let workgroups = [shader.workgroups.div_ceil(lines) as u32, lines as u32];
        Ok(Dispatch { pipeline: self.compiled[&shader.source].clone(), arguments, workgroups, work, ends: None })
    }
}

/// The WGSL that every shader starts with: its extensions, `prelude.wgsl`, `functions.wgsl`, and a binding for each page.
pub(super) fn prelude(variants: Variants, pages: usize, is_hardware: bool) -> String {
    let extensions = match (variants.half, variants.cooperative) {
        (false, _) => "",
        (true, None) => "enable f16;\n",
        (true, Some(_)) => "enable f16, wgpu_cooperative_matrix;\n",
    };
    let binding = |page| format!("@group(0) @binding({}) var<storage, read_write> page{page}: array<u32>;\n", page + 2);
    String::from(extensions)
        + &fill(include_str!("../../../../shaders/prelude.wgsl"), &[], &[("is_hardware", &is_hardware.to_string())])
        + include_str!("../../../../shaders/functions.wgsl")
        + &String::from_iter((0..pages).map(binding))
}

/// The bindings of every shader: the minibatch, a window into the arguments, and then the pages.
fn bind_group_layout(device: &wgpu::Device, pages: usize) -> wgpu::BindGroupLayout {
    let entry = |binding: u32| {
        let uniform = binding < 2;
        let ty = if uniform {
            wgpu::BufferBindingType::Uniform
        } else {
            wgpu::BufferBindingType::Storage { read_only: false }
        };
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 1, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = (0..pages as u32 + 2).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

fn shader_module(gpu: &Gpu, source: String) -> Result<wgpu::ShaderModule> {
    if gpu.is_vulkan && source.contains("coopMultiplyAdd") {
        let request = wgpu::ShaderModuleDescriptorPassthrough {
            spirv: Some(memory_order::compile(&source).map_err(|error| gpu.error(error))?.into()),
            // Only Metal reads the size of a workgroup from here.
            entry_points: vec![wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (0, 0, 0) }]
                .into(),
            ..Default::default()
        };
        // SAFETY: naga has validated the shader and has clamped each of its indices, and `memory_order` adds only flags.
        // Its bindings are those of `bind_group_layout`, which Vulkan numbers alike since they have no gaps.
        return Ok(unsafe { gpu.device.create_shader_module_passthrough(request) });
    }
    // Under Vulkan, a barrier makes one thread's writes visible to another only in a buffer that is coherent.
    let is_shared = gpu.is_vulkan && source.contains("storageBarrier");
    let source = if is_shared { source.replace("var<storage", "@coherent var<storage") } else { source };
    let request = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
    // naga would count the rounds of every loop in 64 bits, which keeps a driver from unrolling a product's inner loops.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: every loop ends. Each counts up to a size from the plan, never to a value from a tensor. The exception is
    // `shuffle`, which follows a permutation from an index that is in range, and so comes back into range.
    Ok(unsafe { gpu.device.create_shader_module_trusted(request, checks) })
}

fn compile(gpu: &Gpu, layout: &wgpu::PipelineLayout, source: String) -> Result<wgpu::ComputePipeline> {
    if let Some(inspect) = gpu.inspect {
        inspect(&source);
    }
    let module = shader_module(gpu, source)?;
    // The device's own error does not say what is wrong with a shader, so the compiler's messages are logged.
    let messages = pollster::block_on(module.get_compilation_info()).messages;
    for found in messages.iter().filter(|found| found.message_type == wgpu::CompilationMessageType::Error) {
        tracing::error!("{}", found.message);
    }
    Ok(gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(layout),
        module: &module,
        entry_point: Some("main"),
        // Each kernel writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    }))
}
