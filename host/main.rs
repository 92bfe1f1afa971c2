//! The `sandlot` binary: the commands, with the built-in plugins and recipes embedded.

use std::process::ExitCode;

use sandlot_cli::Builtins;

fn main() -> ExitCode {
    // Mesa's device-select layer reorders adapters for displays, and complains on stderr where there is none.
    if std::env::var_os("NODEVICE_SELECT").is_none() && std::env::var_os("MESA_VK_DEVICE_SELECT").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    sandlot_cli::main(&include!(concat!(env!("OUT_DIR"), "/builtins.rs")))
}
