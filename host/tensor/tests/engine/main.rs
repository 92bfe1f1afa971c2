//! The engine as a whole, on both back ends. A missing GPU adapter fails these tests.

mod agreement;
mod limits;
mod operations;
mod programs;
mod rig;
mod variants;
