//! Finding and opening wgpu devices.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::Features;

use super::{Budget, GpuCounts, Tiles};
use crate::error::{Error, Result};

const LOST: &str = "the device was lost";
/// The largest page, chosen so that a shader's 32-bit word offsets cannot overflow.
const MAX_PAGE_BYTES: u64 = 1 << 31;
const MAX_PAGES: u32 = 32;
/// With more memory for each workgroup, too few of them would run at once on a compute unit.
const MAX_WORKGROUP_BYTES: u32 = 32 << 10;
/// How long the host waits for the device before it reports an error.
pub(super) const DEADLINE: Duration = Duration::from_secs(600);
/// How long an error waits to learn whether the device was lost.
const LOSS_DEADLINE: Duration = Duration::from_secs(5);

/// One adapter, as `sandlot devices` lists it.
#[derive(Debug, Clone)]
pub struct AdapterInfo {
    /// The product's name.
    pub name: String,
    /// The graphics API, and the driver.
    pub driver: String,
    /// False for a software renderer.
    pub hardware: bool,
    /// The vendor's PCI ID, and the adapter's address on the bus, such as `0000:3b:00.0`, if that is known.
    pub pci: (u32, String),
    /// The optional kernels that the adapter can run.
    pub variants: Variants,
}

/// The sizes past which work is split, or refused.
#[derive(Debug, Clone, Copy)]
pub struct GpuLimits {
    /// The most bytes in one binding. Memory comes in pages up to this large, and no tensor spans two.
    pub page_bytes: usize,
    /// The most pages that a shader can bind.
    pub pages: usize,
    /// The most workgroups along one dimension of a dispatch.
    pub workgroups: usize,
    /// The most loop iterations of one thread, over all of its loops.
    pub iterations: usize,
    /// The most 32-bit words of memory that a workgroup uses.
    pub workgroup_words: usize,
}

/// The kernels that can be switched off, since they ask more of a driver than the plain ones do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Variants {
    /// Whether sums use subgroup operations.
    pub subgroups: bool,
    /// Whether the operands of large products are rounded to f16. Their sums, and all that is stored, stay f32.
    pub half: bool,
    /// If set along with `half`, the f16 products use the matrix units. Holds the side of a cooperative matrix, and the
    /// size of a subgroup.
    pub cooperative: Option<[usize; 2]>,
    /// Whether one dispatch may run several steps of a plan, with barriers between them. Every adapter offers this.
    pub fusion: bool,
}

impl Variants {
    fn of(adapter: &wgpu::Adapter) -> Self {
        use wgpu::CooperativeScalarType::{F16, F32};
        let (features, info, units) = (adapter.features(), adapter.get_info(), adapter.cooperative_matrix_properties());
        let (subgroups, half) = (features.contains(Features::SUBGROUP), features.contains(Features::SHADER_F16));
        // The kernel counts on four subgroups of a known size, with a thread for each of its tile's columns. wgpu reports
        // one range of sizes for all of Metal, but the SIMD groups of Apple's own GPUs always have 32 threads.
        let is_apple = info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple");
        let sizes = if is_apple { [32; 2] } else { [info.subgroup_min_size, info.subgroup_max_size] };
        let fits = |&side: &u32| {
            let is_wanted = |unit: &wgpu::CooperativeMatrixProperties| {
                ([unit.m_size, unit.n_size, unit.k_size], unit.ab_type, unit.cr_type) == ([side; 3], F16, F32)
            };
            sizes[0] == sizes[1] && (side..=64).contains(&sizes[0]) && units.iter().any(is_wanted)
        };
        let usable = subgroups && half && features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        let side = [16, 8].into_iter().find(fits).filter(|_| usable);
        Self { subgroups, half, cooperative: side.map(|side| [side as usize, sizes[0] as usize]), fusion: true }
    }

    /// The name of every variant, and whether it is on.
    pub fn all(self) -> impl Iterator<Item = (&'static str, bool)> {
        let Self { subgroups, half, cooperative, fusion } = self;
        [("fusion", fusion), ("subgroups", subgroups), ("f16", half), ("matrix units", cooperative.is_some())]
            .into_iter()
    }

    /// The names of the variants that are on.
    pub fn names(self) -> Vec<&'static str> {
        self.all().filter_map(|(name, is_on)| is_on.then_some(name)).collect()
    }

    /// These variants without the one that has this name, nor any that needs it.
    pub fn without(self, name: &str) -> Self {
        match name {
            "fusion" => Self { fusion: false, ..self },
            "subgroups" => Self { subgroups: false, ..self },
            "f16" => Self { half: false, cooperative: None, ..self },
            "matrix units" => Self { cooperative: None, ..self },
            _ => self,
        }
    }

    fn features(self) -> Features {
        let needs = [
            (self.subgroups, Features::SUBGROUP),
            (self.half, Features::SHADER_F16),
            (self.cooperative.is_some(), Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
        ];
        needs
            .into_iter()
            .filter_map(|(needed, feature)| needed.then_some(feature))
            .fold(Features::empty(), Features::union)
    }
}

/// An open device.
pub struct Gpu {
    /// The adapter that the device is on.
    pub info: AdapterInfo,
    /// The device's limits. Tests can lower them, to see small work split as large work would be.
    pub limits: GpuLimits,
    /// The budget that the device's buffers are charged to. It is unbounded until replaced.
    pub budget: Arc<Budget>,
    /// The optional kernels in use. Any can be switched off.
    pub variants: Variants,
    /// How the tiles of large products are chosen.
    pub tiles: Tiles,
    /// If set, this is called with the WGSL of each shader before it is compiled. Tests translate it for other platforms.
    pub inspect: Option<fn(&str)>,
    pub(super) is_vulkan: bool,
    counts: Mutex<GpuCounts>,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    /// The first error or loss that the device reported.
    fault: Arc<OnceLock<String>>,
}

/// Every adapter, in the order that [`Gpu::open`] numbers them: discrete, integrated, then software ones.
pub fn adapters() -> Vec<AdapterInfo> {
    enumerate().iter().map(describe).collect()
}

fn enumerate() -> Vec<wgpu::Adapter> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::Cpu => 2,
        _ => 1,
    });
    adapters
}

fn describe(adapter: &wgpu::Adapter) -> AdapterInfo {
    let info = adapter.get_info();
    let driver =
        format!("{:?}, {} {}", info.backend, info.driver, info.driver_info).trim_end_matches([' ', ',']).into();
    AdapterInfo {
        name: info.name,
        driver,
        variants: Variants::of(adapter),
        pci: (info.vendor, info.device_pci_bus_id),
        hardware: info.device_type != wgpu::DeviceType::Cpu,
    }
}

impl Gpu {
    /// Opens a device, computing in f32, on the adapter at this index of [`adapters`].
    pub fn open(index: usize) -> Result<Self> {
        Self::open_with(index, false)
    }

    /// Opens a device on the adapter at this index of [`adapters`]. `half` turns [`Variants::half`] on, and is refused
    /// if the adapter has no f16.
    pub fn open_with(index: usize, half: bool) -> Result<Self> {
        let adapters = enumerate();
        let adapter = adapters.get(index).ok_or_else(|| match adapters.len() {
            0 => Error::Device("no GPU adapter was found".into()),
            count => Error::Device(format!("there is no GPU adapter {index}; the last is {}", count - 1)),
        })?;
        let (info, offered) = (describe(adapter), adapter.limits());
        let limits = GpuLimits {
            page_bytes: offered.max_storage_buffer_binding_size.min(offered.max_buffer_size).min(MAX_PAGE_BYTES)
                as usize,
            pages: offered.max_storage_buffers_per_shader_stage.min(MAX_PAGES) as usize,
            workgroups: offered.max_compute_workgroups_per_dimension.min(65_535) as usize,
            // Mesa's software driver silently leaves a shader's loops after 65,535 iterations.
            iterations: 60_000,
            workgroup_words: offered.max_compute_workgroup_storage_size.min(MAX_WORKGROUP_BYTES) as usize / 4,
        };
        if half && !info.variants.half {
            return Err(Error::Device(format!("{} cannot compute in f16", info.name)));
        }
        let variants = Variants { half, cooperative: info.variants.cooperative.filter(|_| half), ..info.variants };
        let (is_vulkan, mut features) = (adapter.get_info().backend == wgpu::Backend::Vulkan, variants.features());
        features.set(Features::PASSTHROUGH_SHADERS, is_vulkan && variants.cooperative.is_some());
        // Other platforms order a workgroup's writes at a barrier without being asked.
        features.set(Features::MEMORY_DECORATION_COHERENT, is_vulkan);
        let request = wgpu::DeviceDescriptor {
            required_features: features,
            experimental_features: match variants.cooperative {
                // SAFETY: wgpu may not yet catch every misuse of its experimental features. The only one requested is
                // cooperative matrices, and only `tile_cooperative.wgsl` uses them, within arrays of fixed size.
                Some(_) => unsafe { wgpu::ExperimentalFeatures::enabled() },
                None => wgpu::ExperimentalFeatures::disabled(),
            },
            required_limits: offered,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&request))
            .map_err(|error| Error::Device(format!("cannot open {}: {error}", info.name)))?;
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
        device.set_device_lost_callback(move |_, reason| {
            _ = on_loss.set(format!("{LOST}: {reason}").trim_end_matches([':', ' ']).into());
        });
        let (budget, tiles, counts) = (Budget::new(usize::MAX), Tiles::Tuned(None), Mutex::default());
        Ok(Self { info, limits, budget, variants, tiles, inspect: None, is_vulkan, counts, device, queue, fault })
    }

    /// How much work the device has been given since it was opened.
    pub fn counts(&self) -> GpuCounts {
        *self.counts.lock()
    }

    pub(super) fn count(&self, add: impl FnOnce(&mut GpuCounts)) {
        add(&mut self.counts.lock());
    }

    pub(super) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Runs the map callbacks of buffers whose submits have finished, without waiting.
    pub(super) fn poll(&self) -> Result<()> {
        let polled = self.device.poll(wgpu::PollType::Poll);
        self.check()?;
        polled.map(drop).map_err(|error| self.error(error))
    }

    /// Destroys the device as a driver's reset would, so that tests can check the recovery.
    pub fn lose(&self) {
        self.device.destroy();
        _ = self.device.poll(wgpu::PollType::Wait { submission_index: None, timeout: Some(DEADLINE) });
    }

    /// Submits some commands, after all that has been written to the queue.
    pub(super) fn submit(&self, commands: wgpu::CommandBuffer) -> Result<wgpu::SubmissionIndex> {
        self.count(|counts| counts.submits += 1);
        let index = self.queue.submit([commands]);
        self.check()?;
        index.ok_or_else(|| self.error("the device refused a submit"))
    }

    pub(super) fn wait(&self, index: wgpu::SubmissionIndex) -> Result<()> {
        let waited = self.device.poll(wgpu::PollType::Wait { submission_index: Some(index), timeout: Some(DEADLINE) });
        self.check()?;
        waited.map(drop).map_err(|error| self.error(error))
    }

    pub(super) fn fault(&self) -> Option<&String> {
        self.fault.get()
    }

    /// Fails if the device has reported an error, at any time.
    pub(super) fn check(&self) -> Result<()> {
        self.fault().map_or(Ok(()), |fault| Err(self.error(fault)))
    }

    /// An error that names the device. A loss of the device is the likely cause of any other problem, and so is named in
    /// its place. wgpu reports a loss late: to whichever thread polls once the queue is empty, and only after that
    /// thread has destroyed the buffers that others may be using.
    pub(super) fn error(&self, problem: impl std::fmt::Display) -> Error {
        let start = Instant::now();
        while self.fault().is_none() && start.elapsed() < LOSS_DEADLINE {
            _ = self.device.poll(wgpu::PollType::Poll);
            std::thread::sleep(Duration::from_millis(1));
        }
        let loss = self.fault().filter(|fault| fault.starts_with(LOST));
        Error::Device(format!("GPU {}: {}", self.info.name, loss.map_or(problem.to_string(), String::from)))
    }
}
