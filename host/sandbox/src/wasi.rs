//! The WASI that plugins see: no network or variables, no files but its own and a granted folder's,
//! seeded randomness, and a clock that only sleep moves.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandlot_contract::{Error, ErrorKind, Result};
use sandlot_tensor::random::Key;
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};
use wasmtime_wasi::{FsPerms, HostMonotonicClock, HostWallClock, WasiCtx, async_trait};

use crate::instance::Host;
use crate::output::Output;

const CLOCK: &str = "wasi:clocks/monotonic-clock@0.2.12";

/// The clock that a plugin sees. It reads the nanoseconds that the plugin has slept, so that runs are repeatable.
#[derive(Clone, Default)]
pub(crate) struct Clock(Arc<AtomicU64>);

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        1
    }

    /// Go's runtime refuses to start if this is 0.
    fn now(&self) -> u64 {
        self.0.load(Ordering::Relaxed).saturating_add(1)
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.0.load(Ordering::Relaxed))
    }
}

/// The host's folders that an instance may read.
#[derive(Clone, Copy)]
pub(crate) struct Mounts<'a> {
    /// The folder that the config has granted, which it sees as `/data`.
    pub data: Option<&'a Path>,
    /// The files that its component carries, which it sees as `/plugin`.
    pub plugin: Option<&'a Path>,
}

/// The WASI context of one instance. `key` seeds its randomness, and `mounts` are the folders that it may read.
pub(crate) fn context(key: Key, clock: &Clock, output: &Output, mounts: Mounts) -> Result<WasiCtx> {
    use rand::SeedableRng;

    let random = |purpose| rand::rngs::Xoshiro256PlusPlus::seed_from_u64(key.named(purpose).bits());
    let mut builder = WasiCtx::builder();
    for (folder, name) in [(mounts.data, "/data"), (mounts.plugin, "/plugin")] {
        let Some(folder) = folder else { continue };
        let opened = builder.preopened_dir(folder, name, FsPerms::ReadOnly);
        opened.map_err(|error| {
            Error::new(format!("cannot open {}: {error}", folder.display())).kind(ErrorKind::Storage)
        })?;
    }
    Ok(builder
        .allow_blocking_current_thread(true)
        .stdout(output.clone())
        .stderr(output.clone())
        .secure_random(random("secure"))
        .insecure_random(random("insecure"))
        .insecure_random_seed(key.bits().into())
        .wall_clock(clock.clone())
        .monotonic_clock(clock.clone())
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .build())
}

/// Adds WASI to the linker. A deadline cannot interrupt a host call that blocks, so a sleep returns at once, and its
/// length counts against the call's deadline.
pub(crate) fn link(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    let mut clock = linker.allow_shadowing(true).instance(CLOCK)?;
    clock.func_wrap("now", |store, ()| Ok((HostMonotonicClock::now(&store.data().clock),)))?;
    clock.func_wrap("resolution", |_, ()| Ok((1u64,)))?;
    clock.func_wrap("subscribe-duration", |store, (nanoseconds,): (u64,)| sleep(store, nanoseconds))?;
    clock.func_wrap("subscribe-instant", |store, (instant,): (u64,)| {
        let nanoseconds = instant.saturating_sub(HostMonotonicClock::now(&store.data().clock));
        sleep(store, nanoseconds)
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

fn sleep(mut store: StoreContextMut<Host>, nanoseconds: u64) -> wasmtime::Result<(Resource<DynPollable>,)> {
    let host = store.data_mut();
    host.charge(Duration::from_nanos(nanoseconds))?;
    host.clock.0.fetch_add(nanoseconds, Ordering::Relaxed);
    let woken = host.resources.push(Woken)?;
    Ok((subscribe(&mut host.resources, woken)?,))
}

struct Woken;

#[async_trait]
impl Pollable for Woken {
    async fn ready(&mut self) {}
}
