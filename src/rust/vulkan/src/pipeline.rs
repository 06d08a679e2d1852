//! A compiled compute shader.

use std::sync::Arc;

use ash::{khr, vk};

use crate::device::lock;
use crate::faults::attempt;
use crate::{Device, Result};

/// What the driver has compiled, in a form that a later process can start from.
pub struct PipelineCache {
    device: Arc<Device>,
    raw: vk::PipelineCache,
}

impl PipelineCache {
    /// `bytes` is empty, or what [`Self::bytes`] once gave. Drivers do not check them for damage.
    pub fn new(device: &Arc<Device>, bytes: &[u8]) -> Result<Self> {
        let create = vk::PipelineCacheCreateInfo::default().initial_data(bytes);
        // SAFETY: the data outlives the call, and a driver ignores that of another.
        let raw = unsafe {
            device.usable().and_then(|device| attempt(|| device.raw.create_pipeline_cache(&create, None)))
        }?;
        Ok(Self { device: device.clone(), raw })
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        // SAFETY: the cache is this device's, and synchronises itself.
        unsafe {
            self.device.usable().and_then(|device| attempt(|| device.raw.get_pipeline_cache_data(self.raw)))
        }
    }
}

impl Drop for PipelineCache {
    fn drop(&mut self) {
        let Ok(device) = self.device.owned() else { return };
        // SAFETY: pipelines do not need the cache that they came from.
        unsafe { device.raw.destroy_pipeline_cache(self.raw, None) };
    }
}

/// Its storage buffers are bindings 0, 1, .. of set 0, and its entry point is `main`.
#[derive(Clone, Copy)]
pub struct Shader<'a> {
    /// It must be valid and keep to its buffers, as the engine's compiler and templates see to.
    pub spirv: &'a [u32],
    pub bindings: usize,
    pub push_words: usize,
    /// Cooperative matrices need every invocation of each subgroup.
    pub has_matrices: bool,
}

pub struct Pipeline {
    device: Arc<Device>,
    pub(crate) raw: vk::Pipeline,
    pub(crate) layout: vk::PipelineLayout,
    pub(crate) set_layout: vk::DescriptorSetLayout,
    pub(crate) bindings: usize,
    pub(crate) push_words: usize,
}

impl Pipeline {
    pub fn new(cache: &PipelineCache, shader: Shader) -> Result<Self> {
        Self::build(cache, shader, vk::PipelineCreateFlags::empty())
    }

    /// What the driver's compiler says of a shader, such as its registers and spills. Most drivers say nothing.
    pub fn statistics(cache: &PipelineCache, shader: Shader) -> Result<Vec<(String, u64)>> {
        let device = &cache.device;
        if !device.info.has.statistics {
            return Ok(Vec::new());
        }
        let made = Self::build(cache, shader, vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)?;
        let extension = khr::pipeline_executable_properties::Device::new(&device.instance.raw, &device.raw);
        let first = vk::PipelineExecutableInfoKHR::default().pipeline(made.raw);
        // SAFETY: the extension is enabled, and the pipeline was made to keep its statistics.
        let all = unsafe { extension.get_pipeline_executable_statistics(&first) }?;
        let counts =
            all.iter().filter(|entry| entry.format == vk::PipelineExecutableStatisticFormatKHR::UINT64);
        // SAFETY: the format says which field is set.
        Ok(counts
            .map(|entry| (crate::info::text(entry.name_as_c_str()), unsafe { entry.value.u64 }))
            .collect())
    }

    fn build(cache: &PipelineCache, shader: Shader, flags: vk::PipelineCreateFlags) -> Result<Self> {
        let Shader { spirv, bindings, push_words, has_matrices } = shader;
        let device = &cache.device;
        let raw = &device.usable()?.raw;
        lock(&device.usage).pipelines += 1;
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
            made.set_layout = attempt(|| {
                raw.create_descriptor_set_layout(
                    &vk::DescriptorSetLayoutCreateInfo::default().bindings(&slots),
                    None,
                )
            })?;
            let sets = [made.set_layout];
            let layout =
                vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&ranges);
            made.layout = attempt(|| raw.create_pipeline_layout(&layout, None))?;
            let module = attempt(|| {
                raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(spirv), None)
            })?;
            let mut stage =
                vk::PipelineShaderStageCreateInfo::default().stage(compute).module(module).name(c"main");
            if has_matrices {
                stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            }
            let create =
                vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(made.layout);
            let pipelines = attempt(|| {
                raw.create_compute_pipelines(cache.raw, &[create], None).map_err(|(_, code)| code)
            });
            raw.destroy_shader_module(module, None);
            made.raw = pipelines?[0];
        }
        Ok(made)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let Ok(device) = self.device.owned() else { return };
        // SAFETY: every recording that uses the pipeline holds it, so none is left.
        unsafe {
            device.raw.destroy_pipeline(self.raw, None);
            device.raw.destroy_pipeline_layout(self.layout, None);
            device.raw.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
