//! A stand-in for the CUDA driver, for tests on machines with no GPU. It says nothing about speed.
//!
//! It is as lazy as the driver's rules allow: queued work runs only when something waits for it. So a missing wait,
//! or memory that is reused too early, gives wrong bytes every time.
//!
//! - `api` has the exported functions, and `controls` the settings and counts that tests use.
//! - `device` has one device's streams, events, modules and memory.
//! - `ptx` executes kernels, a warp at a time.
//! - `memory` checks each of their accesses, and `races` tells whether two accesses are ordered.
//!
//! Invariant: what a real driver may get wrong or refuse is a fault here. A fault is printed, and fails every later
//! call on its device.

mod api;
mod controls;
mod device;
mod memory;
mod ptx;
mod races;

/// Says what a program did that a GPU does not allow.
type Fault = String;
