//! Launches the kernel in `kernels/convert.cu`.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use cudarc::driver::{result, sys};
use tarfeed::Result;
use tarfeed::memory::Conversion;

use crate::context::{Context, Driver};
use crate::resources::{DeviceMemory, Handle, Stream};

const PTX: &str = concat!(include_str!("../kernels/convert.ptx"), "\0");
const BLOCK_THREADS: u32 = 256;
const MAX_GRID_HEIGHT: u32 = 65_535;

/// The kernels' PTX, loaded on a device.
pub(crate) struct Module {
    context: Arc<Context>,
    raw: Handle<sys::CUmodule>,
}

impl Module {
    pub(crate) fn load(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the text ends in a NUL.
        let raw = context
            .run("load tarfeed's kernel", || unsafe { result::module::load_data(PTX.as_ptr().cast()) })?;
        Ok(Arc::new(Self { context: context.clone(), raw: Handle(raw) }))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is live, and each kernel's owner has waited for its launches.
        _ = self.context.run("unload tarfeed's kernel", || unsafe { result::module::unload(self.raw.0) });
    }
}

/// The kernel for one conversion, with its table on the device.
pub(crate) struct Kernel {
    function: Handle<sys::CUfunction>,
    table: DeviceMemory,
    pixels: u32,
    channels: u32,
    planar: u32,
    _module: Arc<Module>,
}

impl Kernel {
    pub(crate) fn new(module: &Arc<Module>, stream: &Stream, conversion: &Conversion) -> Result<Self> {
        let context = &module.context;
        let table = DeviceMemory::new(context, conversion.table.len())?;
        let name = CString::new(format!("convert_{}", conversion.element_size)).unwrap_or_default();
        // SAFETY: the module and the stream are live, the table fits, and it is borrowed until the copy is done.
        let function = context.run("prepare tarfeed's kernel", || unsafe {
            result::memcpy_htod_async(table.address, &conversion.table, stream.raw())?;
            result::stream::synchronize(stream.raw())?;
            result::module::get_function(module.raw.0, name)
        })?;
        Ok(Self {
            function: Handle(function),
            table,
            pixels: conversion.pixels as u32,
            channels: conversion.channels as u32,
            planar: conversion.planar.into(),
            _module: module.clone(),
        })
    }

    /// # Safety
    /// The context must be current. `source` and `result` must hold images of `values` values in all, before and
    /// after conversion; they and this kernel must stay until the launch has run on `stream`.
    pub(crate) unsafe fn launch(
        &self,
        source: u64,
        result: u64,
        values: usize,
        stream: sys::CUstream,
    ) -> Driver<()> {
        let images = (values / (self.pixels as usize * self.channels as usize)) as u32;
        let mut addresses = [source, result, self.table.address];
        let mut sizes = [images, self.pixels, self.channels, self.planar];
        let addresses = addresses.iter_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let mut arguments: Vec<_> =
            addresses.chain(sizes.iter_mut().map(|value| std::ptr::from_mut(value).cast())).collect();
        let grid = (self.pixels.div_ceil(BLOCK_THREADS), images.min(MAX_GRID_HEIGHT), 1);
        // SAFETY: the arguments have the kernel's types and order, and the caller vouches for the memory.
        unsafe {
            result::launch_kernel(self.function.0, grid, (BLOCK_THREADS, 1, 1), 0, stream, &mut arguments)
        }
    }
}
