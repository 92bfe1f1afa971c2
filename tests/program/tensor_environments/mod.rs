//! Environments that record their rules as tensor math.

mod namesakes;
mod on_device;
mod planning;
mod rules;
mod sdks;
mod training;
