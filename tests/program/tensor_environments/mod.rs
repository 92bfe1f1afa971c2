//! Environments that record their rules as tensor math.

mod namesakes;
mod planning;
mod rules;
mod sdks;
mod training;
