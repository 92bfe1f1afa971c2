//! The engine as a whole, on both back ends and in both exports. A missing GPU adapter or ONNX Runtime fails these tests.

mod acting;
mod agreement;
mod executors;
mod exports;
mod functions;
mod fusion;
mod limits;
mod loops;
mod operations;
mod programs;
mod rig;
mod translation;
mod variants;
