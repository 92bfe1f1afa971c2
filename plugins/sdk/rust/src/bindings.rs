//! The generated side of the WIT package. Each export has a world of its own, so that a plugin exports only what it has.

#![allow(missing_docs, clippy::all, clippy::undocumented_unsafe_blocks)]

wit_bindgen::generate!({
    path: "../../../wit",
    inline: "package sandlot:sdk;
        world imports {
            import sandlot:plugin/host@1.1.0;
            import sandlot:plugin/results@1.1.0;
            import sandlot:plugin/distributions@1.1.0;
            import sandlot:plugin/optimizers@1.1.0;
            import sandlot:plugin/networks@1.1.0;
            import sandlot:plugin/acting@1.1.0;
            import sandlot:plugin/learner@1.1.0;
            import sandlot:plugin/columns@1.1.0;
            import sandlot:plugin/control@1.1.0;
            import sandlot:plugin/model@1.1.0;
        }",
    world: "sandlot:sdk/imports",
    generate_all,
    additional_derives: [PartialEq],
});

pub use sandlot::plugin::*;

macro_rules! exported {
    ($module:ident, $macro:literal, $world:literal, $source:literal, $($with:tt)*) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../../wit",
                inline: $source,
                world: $world,
                pub_export_macro: true,
                export_macro_name: $macro,
                type_section_suffix: $macro,
                with: { $($with)* },
                generate_all,
            });
            pub use exports::sandlot::plugin::$module::*;
        }
    };
}

exported!(
    plugin,
    "export_plugin",
    "sandlot:sdk/plugin",
    "package sandlot:sdk; world plugin { export sandlot:plugin/plugin@1.1.0; }",
);
exported!(
    live,
    "export_live",
    "sandlot:sdk/live",
    "package sandlot:sdk; world live { export sandlot:plugin/live@1.1.0; }",
);
exported!(
    environment,
    "export_environment",
    "sandlot:sdk/environment",
    "package sandlot:sdk; world environment { export sandlot:plugin/environment@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
exported!(
    environment_state,
    "export_environment_state",
    "sandlot:sdk/environment-state",
    "package sandlot:sdk; world environment-state { export sandlot:plugin/environment-state@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
exported!(
    render,
    "export_render",
    "sandlot:sdk/render",
    "package sandlot:sdk; world render { export sandlot:plugin/render@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
exported!(
    tensor_environment,
    "export_tensor_environment",
    "sandlot:sdk/tensor-environment",
    "package sandlot:sdk; world tensor-environment { export sandlot:plugin/tensor-environment@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
    "sandlot:plugin/tensors@1.1.0": crate::bindings::tensors,
);
exported!(
    network_policy,
    "export_network_policy",
    "sandlot:sdk/network-policy",
    "package sandlot:sdk; world network-policy { export sandlot:plugin/network-policy@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
    "sandlot:plugin/tensors@1.1.0": crate::bindings::tensors,
    "sandlot:plugin/variables@1.1.0": crate::bindings::variables,
    "sandlot:plugin/networks@1.1.0": crate::bindings::networks,
);
exported!(
    scripted_policy,
    "export_scripted_policy",
    "sandlot:sdk/scripted-policy",
    "package sandlot:sdk; world scripted-policy { export sandlot:plugin/scripted-policy@1.1.0; }",
);
exported!(
    algorithm,
    "export_algorithm",
    "sandlot:sdk/algorithm",
    "package sandlot:sdk; world algorithm { export sandlot:plugin/algorithm@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
exported!(
    algorithm_state,
    "export_algorithm_state",
    "sandlot:sdk/algorithm-state",
    "package sandlot:sdk; world algorithm-state { export sandlot:plugin/algorithm-state@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
exported!(
    wrapper,
    "export_wrapper",
    "sandlot:sdk/wrapper",
    "package sandlot:sdk; world wrapper { export sandlot:plugin/wrapper@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
exported!(
    stage,
    "export_stage",
    "sandlot:sdk/stage",
    "package sandlot:sdk; world stage { export sandlot:plugin/stage@1.1.0; }",
    "sandlot:plugin/types@1.1.0": crate::bindings::types,
);
