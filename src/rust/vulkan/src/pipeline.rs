//! A compiled compute shader.

use std::sync::Arc;

use ash::vk;

use crate::{Device, Result};

/// Its storage buffers are bindings 0, 1, .. of set 0, and its entry point is `main`.
pub struct Pipeline {
    device: Arc<Device>,
    pub(crate) raw: vk::Pipeline,
    pub(crate) layout: vk::PipelineLayout,
    pub(crate) set_layout: vk::DescriptorSetLayout,
    pub(crate) bindings: usize,
    pub(crate) push_words: usize,
}

impl Pipeline {
    /// `spirv` must be valid and keep to its buffers, as the engine's compiler and templates see to.
    pub fn new(device: &Arc<Device>, spirv: &[u32], bindings: usize, push_words: usize) -> Result<Self> {
        let raw = &device.usable()?.raw;
        // Dropping it destroys what has been made so far, since Vulkan ignores null handles there.
        let mut made = Self {
            device: device.clone(),
            raw: vk::Pipeline::null(),
            layout: vk::PipelineLayout::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            bindings,
            push_words,
        };
        let compute = vk::ShaderStageFlags::COMPUTE;
        let storage = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(compute);
        let slots: Vec<_> = (0..bindings as u32).map(|binding| storage.binding(binding)).collect();
        let pushed = vk::PushConstantRange::default().stage_flags(compute).size(4 * push_words as u32);
        let ranges = Vec::from_iter((push_words > 0).then_some(pushed));

        // SAFETY: each description points to locals that outlive its call, and to handles made just before.
        unsafe {
            made.set_layout = raw.create_descriptor_set_layout(
                &vk::DescriptorSetLayoutCreateInfo::default().bindings(&slots),
                None,
            )?;
            let sets = [made.set_layout];
            let layout =
                vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&ranges);
            made.layout = raw.create_pipeline_layout(&layout, None)?;
            let module =
                raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(spirv), None)?;
            let stage =
                vk::PipelineShaderStageCreateInfo::default().stage(compute).module(module).name(c"main");
            let create = vk::ComputePipelineCreateInfo::default().stage(stage).layout(made.layout);
            let pipelines = raw.create_compute_pipelines(vk::PipelineCache::null(), &[create], None);
            raw.destroy_shader_module(module, None);
            made.raw = pipelines.map_err(|(_, code)| code)?[0];
        }
        Ok(made)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let Ok(device) = self.device.usable() else { return };
        // SAFETY: every recording that uses the pipeline holds it, so none is left.
        unsafe {
            device.raw.destroy_pipeline(self.raw, None);
            device.raw.destroy_pipeline_layout(self.layout, None);
            device.raw.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
