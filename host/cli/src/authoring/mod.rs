//! Starts and builds plugins, from sources that the binary embeds.

mod build;
mod new;

pub use build::build;
pub use new::new;
