//! The plugins, recipes and sources that the binary embeds.

use sandlot_contract::same_name;

/// What the binary embeds, by name.
#[derive(Debug, Clone, Copy)]
pub struct Builtins {
    /// The built-in plugins, as WebAssembly components.
    pub plugins: &'static [(&'static str, &'static [u8])],
    /// What plugins are written from, by path: the WIT package, the SDKs, the templates and the built-ins' sources.
    pub sources: &'static [(&'static str, &'static [u8])],
    /// The component that a wasm export is made from.
    pub player: &'static [u8],
    /// The built-in recipes, as TOML.
    pub recipes: &'static [(&'static str, &'static str)],
}

impl Builtins {
    /// The recipe with a name, however that is spelled: its true name and its text.
    pub fn recipe(&self, name: &str) -> Option<(&'static str, &'static str)> {
        self.recipes.iter().copied().find(|(known, _)| same_name(known, name))
    }

    /// The plugin with a name, however that is spelled: its true name and its component.
    pub fn plugin(&self, name: &str) -> Option<(&'static str, &'static [u8])> {
        self.plugins.iter().copied().find(|(known, _)| same_name(known, name))
    }
}
