//! A running plugin: its store, its limits, and how its faults become errors.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandlot_contract::{Error, ErrorKind, Result, Results, printable};
use sandlot_tensor::random::Key;
use wasmtime::component::{InstancePre, ResourceTable, ResourceTableError};
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::bindings::imports::{host, types};
use crate::learner::Steering;
use crate::output::Output;
use crate::record::Recorder;
use crate::runtime::ticks;
use crate::sandbox::{Sandbox, mebibytes};
use crate::stage::Request;
use crate::wasi::{self, Clock, Mounts};
use crate::wrapper::Exchange;

const MAX_FRAMES: usize = 8;
/// The frames that every Rust panic passes through.
const PANIC_FRAMES: [&str; 5] =
    ["panicking::", "rust_begin_unwind", "__rust_end_short_backtrace", "report_panics", "rust_panic"];

/// The host's state for one instance, which its imports work on. The fields from `results` to `exchange` are lent for
/// the length of a call.
pub(crate) struct Host {
    pub sandbox: Sandbox,
    pub resources: ResourceTable,
    pub clock: Clock,
    wasi: WasiCtx,
    memory: usize,
    table_elements: usize,
    /// The tick at which the running call times out.
    pub deadline: u64,
    /// How long the running call has slept, which counts against its deadline.
    slept: Duration,
    pub results: Option<Box<Results>>,
    pub recorder: Option<Box<Recorder>>,
    pub steering: Option<Box<Steering>>,
    pub exchange: Exchange,
    /// The requests that a stage plugin has made, until the training loop takes them.
    pub requests: Vec<Request>,
}

impl Host {
    /// Counts time against the running call, and ends the call if it has none left.
    pub fn charge(&mut self, time: Duration) -> wasmtime::Result<()> {
        self.slept = self.slept.saturating_add(time);
        if self.sandbox.runtime.now().saturating_add(ticks(self.slept)) < self.deadline {
            return Ok(());
        }
        let seconds = self.sandbox.limits.call_seconds;
        Err(over_limit(format!("a call took more than {seconds} s"), "call_seconds"))
    }

    fn begin_call(&mut self) {
        let time = Duration::try_from_secs_f64(self.sandbox.limits.call_seconds).unwrap_or(Duration::MAX);
        // One more, since the current tick is partly over.
        self.deadline = self.sandbox.runtime.now().saturating_add(ticks(time)).saturating_add(1);
        self.slept = Duration::ZERO;
    }
}

fn over_limit(message: String, limit: &str) -> wasmtime::Error {
    Error::new(message).kind(ErrorKind::Trap).help(format!("if it needs that, raise `limits.{limit}`")).into()
}

/// An error that an import returns to end the call of a plugin that has broken the contract.
pub(crate) fn fault(message: impl Into<String>) -> wasmtime::Error {
    Error::new(message).kind(ErrorKind::Contract).into()
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let (total, limit) = (self.memory.saturating_add(desired - current), self.sandbox.limits.memory_mb);
        if total > mebibytes(limit) {
            return Err(over_limit(format!("it asked for more than {limit} MiB of memory"), "memory_mb"));
        }
        let (all, limit) = (&self.sandbox.runtime.memory, self.sandbox.limits.total_memory_mb);
        let grown = |used: usize| used.checked_add(desired - current).filter(|&all| all <= mebibytes(limit));
        if all.fetch_update(Relaxed, Relaxed, grown).is_err() {
            return Err(over_limit(
                format!("all plugins together asked for more than {limit} MiB of memory"),
                "total_memory_mb",
            ));
        }
        self.memory = total;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired - current);
        let limit = self.sandbox.limits.table_elements;
        if self.table_elements as u64 > limit {
            return Err(over_limit(format!("its tables have more than {limit} elements"), "table_elements"));
        }
        Ok(true)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.sandbox.runtime.memory.fetch_sub(self.memory, Relaxed);
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl types::Host for Host {}

impl host::Host for Host {
    #[cfg(test)]
    fn warn(&mut self, _: String) {}

    fn abort(&mut self, message: String) -> wasmtime::Result<()> {
        Err(Error::new(message).kind(ErrorKind::Trap).into())
    }
}

/// An instance of a component.
pub(crate) struct Instance {
    pub store: Store<Host>,
    pub exports: wasmtime::component::Instance,
    /// How errors name it, such as "environment `cartpole`".
    pub title: String,
    /// The config table that its options come from.
    pub section: String,
}

impl Instance {
    pub fn new(
        sandbox: &Sandbox,
        component: &InstancePre<Host>,
        name: &str,
        title: String,
        key: Key,
        mounts: Mounts,
    ) -> Result<Self> {
        let (clock, output) =
            (Clock::default(), Output::new(name, sandbox.runtime.output.clone(), sandbox.limits.output_lines));
        let mut host = Host {
            sandbox: sandbox.clone(),
            resources: ResourceTable::new(),
            wasi: wasi::context(key, &clock, &output, mounts).map_err(|error| error.during(&title))?,
            clock,
            memory: 0,
            table_elements: 0,
            deadline: 0,
            slept: Duration::ZERO,
            results: None,
            recorder: None,
            steering: None,
            exchange: Exchange::default(),
            requests: Vec::new(),
        };
        host.resources.set_max_capacity(sandbox.limits.handles as usize);
        host.begin_call();
        let mut store = Store::new(&sandbox.runtime.engine, host);
        store.limiter(|host| host);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().charge(Duration::ZERO).map(|()| UpdateDeadline::Continue(1))
        });
        let exports = component.instantiate(&mut store).map_err(|error| explain(&error).during(&title))?;
        Ok(Self { store, exports, title, section: String::new() })
    }

    pub fn host(&mut self) -> &mut Host {
        self.store.data_mut()
    }

    /// Calls into the plugin, with a fresh deadline.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>) -> Result<T> {
        self.host().begin_call();
        call(&mut self.store).map_err(|error| explain(&error).during(&self.title))
    }

    /// Like [`Instance::call`], for a function that returns a WIT `failure`. A failure becomes an error, with the
    /// config key of the option that it names.
    pub fn ask<T>(
        &mut self,
        call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<std::result::Result<T, types::Failure>>,
    ) -> Result<T> {
        self.call(call)?.map_err(|failure| {
            let key = failure.option.map(|option| format!("{}.{}", self.section, printable(&option)));
            let kind = if key.is_some() { ErrorKind::Input } else { ErrorKind::Contract };
            Error { key, kind, ..self.blame(&failure.message) }
        })
    }

    /// An error that names the plugin.
    pub fn blame(&self, problem: &str) -> Error {
        Error::new(printable(problem)).kind(ErrorKind::Contract).during(&self.title)
    }
}

/// Turns a failed call into an error for the user. A trap gets the top frames of the plugin's stack.
fn explain(error: &wasmtime::Error) -> Error {
    let own = error.downcast_ref::<Error>().cloned().or_else(|| {
        let full = matches!(error.downcast_ref(), Some(ResourceTableError::Full));
        full.then(|| over_limit("it has too many handles open".into(), "handles"))?.downcast().ok()
    });
    let mut found = own.unwrap_or_else(|| {
        let message = error.downcast_ref::<Trap>().map_or_else(|| error.root_cause().to_string(), Trap::to_string);
        Error::new(message).kind(ErrorKind::Trap)
    });
    // A message of several lines has the guest's own stack, which says more than its interpreter's would.
    if found.kind == ErrorKind::Trap && !found.message.contains('\n') {
        let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
        let names =
            frames.iter().filter_map(|frame| Some(format!("{:#}", rustc_demangle::demangle(frame.func_name()?))));
        for name in names.filter(|name| !PANIC_FRAMES.iter().any(|part| name.contains(part))).take(MAX_FRAMES) {
            found.message += &format!("\n    in {name}");
        }
    }
    Error { message: printable(&found.message), ..found }
}

/// Looks up one of the package's interfaces among an instance's exports.
macro_rules! exported {
    ($instance:expr, $plugin:expr, $interface:ident) => {{
        let instance: &mut $crate::instance::Instance = $instance;
        $crate::bindings::guest::$interface::GuestIndices::new($plugin.component()?)
            .and_then(|indices| indices.load(&mut instance.store, &instance.exports))
            .map_err(|error| instance.blame(&format!("its exports do not match the contract: {error:#}")))
    }};
}
pub(crate) use exported;
