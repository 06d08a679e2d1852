//! The optional features that kernels use where a device has them.

use std::ffi::CStr;

use ash::{ext, khr, vk};

use crate::info::lists;
use crate::instance::Instance;

/// Its number as a PCI vendor.
const NVIDIA: u32 = 0x10de;

#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    pub int64: bool,
    pub float64: bool,
    /// The size of a subgroup, where compute shaders have arithmetic and shuffles across one.
    pub subgroup: Option<usize>,
    /// Dot products of four packed bytes.
    pub byte_dots: bool,
    /// Loads and stores of f16 in buffers.
    pub f16_storage: bool,
    /// f16 in registers and in shared memory.
    pub f16_arithmetic: bool,
    /// Whether a shader may ask that f16 be rounded to the nearest. Unasked, a driver may truncate.
    pub f16_rounding: bool,
    /// Whether a shader may ask that f16 keep its subnormals.
    pub f16_subnormals: bool,
    /// The cooperative matrices that multiply f16 into float32 sums.
    pub matrices: Option<MatrixShape>,
    /// Whether a matrix loads as quickly from rows that run across its depth, as NVIDIA's do.
    pub loads_fragments_turned: bool,
    /// Whether the driver tells what it made of a shader.
    pub statistics: bool,
}

/// `rows x depth` times `depth x columns`. Each is 8 or 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// The structures that say which features a device has, and that ask for them.
#[derive(Default)]
struct Features {
    dots: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    storage: vk::PhysicalDevice16BitStorageFeatures<'static>,
    arithmetic: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    model: vk::PhysicalDeviceVulkanMemoryModelFeatures<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    statistics: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
}

/// Which of the optional ones a device knows of.
#[derive(Clone, Copy)]
struct Known {
    dots: bool,
    arithmetic: bool,
    matrices: bool,
    statistics: bool,
}

impl Features {
    fn chain(&mut self, known: Known) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut chain = vk::PhysicalDeviceFeatures2::default().push_next(&mut self.storage);
        if known.dots {
            chain = chain.push_next(&mut self.dots);
        }
        if known.arithmetic {
            chain = chain.push_next(&mut self.arithmetic);
        }
        if known.matrices {
            chain = chain.push_next(&mut self.matrices).push_next(&mut self.model);
            chain = chain.push_next(&mut self.subgroups);
        }
        if known.statistics {
            chain = chain.push_next(&mut self.statistics);
        }
        chain
    }

    /// All that cooperative matrices take. With their memory model on, the atomics of every other shader need its
    /// device scope.
    fn of_matrices(&mut self) -> [&mut vk::Bool32; 4] {
        [
            &mut self.matrices.cooperative_matrix,
            &mut self.model.vulkan_memory_model,
            &mut self.model.vulkan_memory_model_device_scope,
            &mut self.subgroups.compute_full_subgroups,
        ]
    }
}

impl Abilities {
    pub(crate) fn query(
        instance: &Instance,
        handle: vk::PhysicalDevice,
        version: u32,
        extensions: &[vk::ExtensionProperties],
    ) -> Self {
        let is_1_2 = version >= vk::API_VERSION_1_2;
        let known = Known {
            dots: lists(extensions, khr::shader_integer_dot_product::NAME),
            arithmetic: is_1_2,
            matrices: is_1_2
                && instance.allows_matrices
                && lists(extensions, khr::cooperative_matrix::NAME)
                && lists(extensions, ext::subgroup_size_control::NAME),
            statistics: lists(extensions, khr::pipeline_executable_properties::NAME),
        };
        let mut found = Features::default();
        let mut chain = found.chain(known);
        let mut subgroups = vk::PhysicalDeviceSubgroupProperties::default();
        let mut floats = vk::PhysicalDeviceFloatControlsProperties::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut subgroups);
        if is_1_2 {
            properties = properties.push_next(&mut floats);
        }
        // SAFETY: the chains hold only what the device offers.
        unsafe {
            instance.raw.get_physical_device_features2(handle, &mut chain);
            instance.raw.get_physical_device_properties2(handle, &mut properties);
        }
        let core = chain.features;
        let vendor = properties.properties.vendor_id;
        let has_subgroups = subgroups.supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && subgroups.supported_operations.contains(vk::SubgroupFeatureFlags::ARITHMETIC)
            && subgroups.supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE);
        let f16_storage = found.storage.storage_buffer16_bit_access == vk::TRUE;
        let f16_arithmetic = f16_storage && found.arithmetic.shader_float16 == vk::TRUE;
        let has_matrices = f16_arithmetic
            && has_subgroups
            && subgroups.subgroup_size <= 64
            && found.of_matrices().iter().all(|flag| **flag == vk::TRUE);
        Self {
            int64: core.shader_int64 == vk::TRUE,
            float64: core.shader_float64 == vk::TRUE,
            subgroup: has_subgroups.then_some(subgroups.subgroup_size as usize),
            byte_dots: found.dots.shader_integer_dot_product == vk::TRUE,
            f16_storage,
            f16_arithmetic,
            f16_rounding: floats.shader_rounding_mode_rte_float16 == vk::TRUE,
            f16_subnormals: floats.shader_denorm_preserve_float16 == vk::TRUE,
            matrices: has_matrices.then(|| matrix_shape(instance, handle)).flatten(),
            loads_fragments_turned: vendor == NVIDIA,
            statistics: found.statistics.pipeline_executable_info == vk::TRUE,
        }
    }

    /// Calls `open` with the features and the extensions to open the device with.
    pub(crate) fn request<T>(
        self,
        open: impl FnOnce(&mut vk::PhysicalDeviceFeatures2, Vec<&'static CStr>) -> T,
    ) -> T {
        let mut wanted = Features::default();
        wanted.dots.shader_integer_dot_product = vk::TRUE;
        wanted.storage.storage_buffer16_bit_access = self.f16_storage.into();
        wanted.arithmetic.shader_float16 = vk::TRUE;
        wanted.of_matrices().into_iter().for_each(|flag| *flag = vk::TRUE);
        wanted.statistics.pipeline_executable_info = vk::TRUE;
        let known = Known {
            dots: self.byte_dots,
            arithmetic: self.f16_arithmetic,
            matrices: self.matrices.is_some(),
            statistics: self.statistics,
        };
        let core =
            vk::PhysicalDeviceFeatures::default().shader_int64(self.int64).shader_float64(self.float64);
        let extensions = [
            known.dots.then_some(khr::shader_integer_dot_product::NAME),
            known.matrices.then_some(khr::cooperative_matrix::NAME),
            known.matrices.then_some(ext::subgroup_size_control::NAME),
            known.statistics.then_some(khr::pipeline_executable_properties::NAME),
        ];
        open(&mut wanted.chain(known).features(core), extensions.into_iter().flatten().collect())
    }
}

/// The largest that divides 16 x 16 x 16, in which kernels are written.
fn matrix_shape(instance: &Instance, handle: vk::PhysicalDevice) -> Option<MatrixShape> {
    use vk::ComponentTypeKHR as Type;
    let extension = khr::cooperative_matrix::Instance::new(&instance.loader, &instance.raw);
    // SAFETY: the device offers the extension.
    let offers = unsafe { extension.get_physical_device_cooperative_matrix_properties(handle) }.ok()?;
    let suits = |offer: &&vk::CooperativeMatrixPropertiesKHR| {
        [offer.m_size, offer.n_size, offer.k_size].iter().all(|size| [8, 16].contains(size))
            && [offer.a_type, offer.b_type] == [Type::FLOAT16; 2]
            && [offer.c_type, offer.result_type] == [Type::FLOAT32; 2]
            && offer.scope == vk::ScopeKHR::SUBGROUP
    };
    let best = offers.iter().filter(suits).max_by_key(|offer| offer.m_size * offer.n_size * offer.k_size)?;
    Some(MatrixShape {
        rows: best.m_size as usize,
        columns: best.n_size as usize,
        depth: best.k_size as usize,
    })
}
