//! The generated side of the WIT package. A plugin may import any of it, and each export is looked up on its own.

#![allow(missing_docs, clippy::undocumented_unsafe_blocks)]

wasmtime::component::bindgen!({
    path: "../../wit",
    inline: "package sandlot:host;
        world everything {
            include sandlot:plugin/algorithm-plugin@1.0.0;
            export sandlot:plugin/algorithm-state@1.0.0;
            export sandlot:plugin/environment@1.0.0;
            export sandlot:plugin/environment-state@1.0.0;
            export sandlot:plugin/network-policy@1.0.0;
            export sandlot:plugin/scripted-policy@1.0.0;
            export sandlot:plugin/live@1.0.0;
        }",
    world: "sandlot:host/everything",
    imports: { "sandlot:plugin/host.abort": trappable },
});

pub use exports::sandlot::plugin as guest;
pub use sandlot::plugin as imports;

/// The name of one of the package's interfaces. Wasmtime matches it with any 1.x.
pub fn interface(name: &str) -> String {
    format!("sandlot:plugin/{name}@1.0.0")
}
