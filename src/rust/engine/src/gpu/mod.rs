use crate::Result;
use crate::plan::*;
use crate::program::*;
use std::sync::Arc;
#[derive(Clone, Debug, Default)]
pub struct GpuOptions {}
pub(crate) struct Gpu;
impl Gpu {
    pub fn new(_: Arc<vulkan::Device>, _: usize, _: GpuOptions) -> Self {
        Self
    }
    pub fn name(&self) -> String {
        String::new()
    }
}
impl Backend for Gpu {
    fn can_run(&self, _: &Step) -> bool {
        false
    }
    fn compile(&mut self, _: Program) -> Result<Box<dyn Executable>> {
        todo!()
    }
}
pub fn open(_: Option<usize>) -> Result<Arc<vulkan::Device>> {
    crate::bail!(Device, "no Vulkan device")
}
pub fn devices() -> Result<Vec<vulkan::Device>> {
    Ok(vec![])
}
