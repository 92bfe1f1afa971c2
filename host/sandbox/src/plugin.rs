//! A compiled component, and what it says it is.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use sandlot_contract::{Description, Error, Kind, OptionSpec, OptionType, Result, printable};
use sandlot_tensor::random::Key;
use sha2::{Digest, Sha256};
use wasmtime::component::InstancePre;

use crate::bindings::{VERSION, guest, interface};
use crate::files::{Files, Unpacked};
use crate::instance::{Host, Instance};
use crate::sandbox::Sandbox;
use crate::wasi::Mounts;

/// The name of [`Plugin::absent`].
pub const ABSENT: &str = "none";

/// A plugin that is ready to be instantiated.
pub struct Plugin {
    /// The plugin's own description: its name, kind, abilities and options.
    pub description: Description,
    /// The name or the path that it was loaded by.
    pub source: String,
    /// The component's bytes. They are empty for an outside program.
    pub wasm: Cow<'static, [u8]>,
    /// The component's SHA-256, in hexadecimal.
    pub hash: String,
    /// The compiled and linked component. `None` for an outside program.
    component: Option<InstancePre<Host>>,
    /// The files that the component carries, such as the source that it interprets.
    files: Option<Unpacked>,
}

impl Plugin {
    /// Compiles a component, and asks for its description. `source` is the name or path that errors give for it.
    pub fn load(sandbox: &Sandbox, wasm: Cow<'static, [u8]>, source: &str) -> Result<Arc<Self>> {
        let refuse = |problem: &str| Error::new(printable(&format!("`{source}` {problem}")));
        if wasm.starts_with(b"\0asm\x01\0\0\0") {
            let help = "build it for the target `wasm32-wasip2`, which makes components";
            return Err(refuse("is a WebAssembly module, not a component").help(help));
        }
        if !wasm.starts_with(b"\0asm") {
            return Err(refuse("is not a WebAssembly component"));
        }
        let (code, files) = Files::detach(&wasm).map_err(|problem| refuse(&format!("is damaged: {problem}")))?;
        let (runtime, digest) = (&sandbox.runtime, Sha256::new_with_prefix(code));
        let [code_hash, hash] =
            [digest.clone(), digest.chain_update(&wasm[code.len()..])].map(|digest| hex::encode(digest.finalize()));
        let compiled = match files {
            Some(_) => runtime.cache.compile_shared(&runtime.engine, code, &code_hash),
            None => runtime.cache.compile(&runtime.engine, code, &code_hash),
        };
        let compiled = compiled.map_err(|error| refuse(&format!("is a damaged component: {}", error.root_cause())))?;
        if compiled.get_export_index(None, interface("plugin")).is_none() {
            let kind = compiled.component_type();
            if let Some(version) =
                kind.exports(&runtime.engine).find_map(|(name, _)| name.strip_prefix("sandlot:plugin/plugin@"))
            {
                let problem =
                    format!("was built for version {version} of the WIT package, and this Sandlot has {VERSION}");
                return Err(refuse(&problem)
                    .help("build it again with this Sandlot's SDK, or use the Sandlot that it was built for"));
            }
            return Err(refuse(&format!(
                "is a component, but no plugin: it does not export `{}`",
                interface("plugin")
            )));
        }
        let component = runtime.linker.instantiate_pre(&compiled);
        let component =
            component.map_err(|error| refuse(&format!("imports what this Sandlot does not offer: {error:#}")))?;

        let files = files.map(|files| Unpacked::new(files, runtime.cache.folder(), &hash)).transpose()?;
        let mounts = Mounts { data: None, plugin: files.as_ref().map(Unpacked::folder).transpose()? };
        let mut instance =
            Instance::new(sandbox, &component, source, format!("plugin `{source}`"), Key::new(0), mounts)?;
        let exports = instance.exports;
        let json = instance.call(|store| {
            guest::plugin::GuestIndices::new(&component)?.load(&mut *store, &exports)?.call_describe(store)
        })?;
        let description = Description::parse(&json).map_err(|problem| instance.blame(&problem))?;
        let plugin = Self { description, source: source.into(), wasm, hash, component: Some(component), files };

        let Description { kind, options, .. } = &plugin.description;
        let follows = matches!(kind, Kind::Environment | Kind::Wrapper) && options.iter().any(|option| option.live);
        let mut needed = [kind.name()].into_iter().chain(follows.then_some("live"));
        match needed.find(|name| !plugin.is_tensor_environment() && !plugin.exports(name)) {
            Some(missing) => {
                Err(refuse(&format!("does not export `{}`, which its description calls for", interface(missing))))
            }
            None => Ok(Arc::new(plugin)),
        }
    }

    /// A plugin with no component, which stands for an outside program.
    pub fn of_program(description: Description) -> Arc<Self> {
        let (source, hash) = (description.name.clone(), hex::encode(Sha256::digest(&description.name)));
        Arc::new(Self { description, source, wasm: Cow::Borrowed(&[]), hash, component: None, files: None })
    }

    /// Whether it runs outside the sandbox, as a server.
    pub fn is_program(&self) -> bool {
        self.component.is_none() && !self.is_absent()
    }

    /// What stands for the environment in a run that has none. Its one option, `spaces`, holds a spec as JSON.
    pub fn absent() -> Arc<Self> {
        Self::of_program(Description {
            name: ABSENT.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            summary: "No environment, but only the spaces of a data set".into(),
            kind: Kind::Environment,
            abilities: Vec::new(),
            options: vec![OptionSpec::new("spaces", OptionType::String, serde_json::Value::Null)],
        })
    }

    /// Whether it is [`Plugin::absent`].
    pub fn is_absent(&self) -> bool {
        self.component.is_none() && self.description.name == ABSENT
    }

    /// Whether it is an environment that records its rules as tensor math.
    pub fn is_tensor_environment(&self) -> bool {
        let description = &self.description;
        description.kind == Kind::Environment && description.can("tensor") && self.exports("tensor-environment")
    }

    pub(crate) fn component(&self) -> Result<&InstancePre<Host>> {
        self.component.as_ref().ok_or_else(|| Error::new(format!("{} is no component", self.title())))
    }

    /// The files that the component carries, if it has any.
    pub fn files(&self) -> Option<&Files> {
        self.files.as_ref().map(|unpacked| &unpacked.files)
    }

    /// The folder in which an instance finds [`Plugin::files`].
    pub(crate) fn unpacked_files(&self) -> Result<Option<&Path>> {
        self.files.as_ref().map(Unpacked::folder).transpose()
    }

    /// How messages name it, such as "environment `cartpole`".
    pub fn title(&self) -> String {
        format!("{} `{}`", self.description.kind, self.description.name)
    }

    /// Whether it exports this interface of the package.
    pub fn exports(&self, name: &str) -> bool {
        self.component.as_ref().is_some_and(|own| own.component().get_export_index(None, interface(name)).is_some())
    }

    /// The names of the interfaces that it imports.
    pub fn imports(&self) -> Vec<String> {
        let Some(component) = self.component.as_ref().map(InstancePre::component) else { return Vec::new() };
        component.component_type().imports(component.engine()).map(|(name, _)| name.into()).collect()
    }
}
