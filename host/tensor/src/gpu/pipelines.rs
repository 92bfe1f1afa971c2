//! Compiles every plan's dispatches, and makes the one bind group that they share.

use std::collections::HashMap;
use std::num::NonZeroU64;

use super::adapter::Gpu;
use super::heap::Heap;
use super::launch::{ARGUMENT_WORDS, Launch, Launcher};
use super::memory::Buffer;
use crate::compile::Plan;
use crate::error::Result;
use crate::table::Table;

/// Offsets into uniform buffers must be multiples of this on some devices.
pub(super) const SLOT_BYTES: usize = 256;
/// The most minibatches in one submit.
pub(super) const MINIBATCH_SLOTS: usize = 256;

pub(super) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    /// The offset of its arguments.
    pub arguments: u32,
    pub workgroups: [u32; 2],
    pub work: usize,
}

pub(super) struct Pipelines {
    /// By plan, and then by phase.
    pub plans: Vec<Vec<Vec<Dispatch>>>,
    pub bind_group: wgpu::BindGroup,
    pub minibatches: Buffer,
    _arguments: Buffer,
}

impl Pipelines {
    pub fn new(gpu: &Gpu, plans: &[Plan], table: &Table, heap: &Heap, pages: &[Buffer]) -> Result<Self> {
        let (device, formats) = (&gpu.device, table.formats());
        let bindings = bind_group_layout(device, pages.len());
        let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&bindings)], ..Default::default() };
        let layout = device.create_pipeline_layout(&layout);
        let declare = |page: usize| {
            format!("@group(0) @binding({}) var<storage, read_write> page{page}: array<u32>;\n", page + 2)
        };
        let prelude = include_str!("../../../../shaders/prelude.wgsl").to_owned()
            + &(0..pages.len()).map(declare).collect::<String>();

        let (mut compiled, mut arguments, mut dispatches) = (HashMap::new(), Vec::<u32>::new(), Vec::new());
        for (plan, (places, parts)) in plans.iter().zip(&heap.plans) {
            let (limits, table_batch) = (gpu.limits, table.batch());
            let launcher = Launcher {
                plan,
                limits,
                places,
                columns: &heap.columns,
                formats: &formats,
                table_batch,
                state: heap.state,
                parts: *parts,
            };
            let mut dispatch = |launch: Launch| {
                let pipeline = compiled
                    .entry(launch.source)
                    .or_insert_with_key(|source| compile(device, &layout, prelude.clone() + source));
                let start = arguments.len();
                arguments.extend(launch.arguments.iter().map(|&word| word as u32));
                arguments.resize(arguments.len().next_multiple_of(SLOT_BYTES / 4), 0);
                let lines = launch.workgroups.div_ceil(limits.workgroups);
                let workgroups = [launch.workgroups.div_ceil(lines) as u32, lines as u32];
                Dispatch { pipeline: pipeline.clone(), arguments: start as u32 * 4, workgroups, work: launch.work }
            };
            let phases = launcher.launches()?.into_iter();
            dispatches.push(phases.map(|launches| launches.into_iter().map(&mut dispatch).collect()).collect());
        }
        tracing::debug!(pipelines = compiled.len(), "compiled the shaders");

        arguments.resize(arguments.len() + ARGUMENT_WORDS, 0);
        let uniform = |words| gpu.buffer(words, wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST);
        let (words, minibatches) = (arguments, uniform(MINIBATCH_SLOTS * SLOT_BYTES / 4)?);
        let arguments = uniform(words.len())?;
        gpu.queue.write_buffer(&arguments, 0, bytemuck::cast_slice(&words));
        let windows = [(&minibatches, SLOT_BYTES), (&arguments, ARGUMENT_WORDS * 4)].map(|(buffer, size)| {
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size: NonZeroU64::new(size as u64) })
        });
        let resources = windows.into_iter().chain(pages.iter().map(|page| page.as_entire_binding()));
        let entries: Vec<_> =
            resources.zip(0..).map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource }).collect();
        let bind_group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &bindings, entries: &entries });
        Ok(Self { plans: dispatches, bind_group, minibatches, _arguments: arguments })
    }
}

/// Two windows into uniform buffers, then the pages.
fn bind_group_layout(device: &wgpu::Device, pages: usize) -> wgpu::BindGroupLayout {
    let entry = |binding: u32| {
        let uniform = binding < 2;
        let ty = if uniform {
            wgpu::BufferBindingType::Uniform
        } else {
            wgpu::BufferBindingType::Storage { read_only: false }
        };
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: uniform, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = (0..pages as u32 + 2).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

fn compile(device: &wgpu::Device, layout: &wgpu::PipelineLayout, source: String) -> wgpu::ComputePipeline {
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(source.into()),
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(layout),
        module: &module,
        entry_point: None,
        // Each kernel writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    })
}
