//! The optional features that kernels use where a device has them.

use ash::{khr, vk};

use crate::info::lists;
use crate::instance::Instance;

#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    pub int64: bool,
    pub float64: bool,
    /// The size of a subgroup, where compute shaders have arithmetic across one.
    pub subgroup: Option<usize>,
    /// Dot products of four packed bytes.
    pub byte_dots: bool,
    /// The side of the cooperative matrices that multiply half floats into single ones.
    pub matrix_side: Option<usize>,
    /// Whether the driver tells what it made of a shader.
    pub statistics: bool,
}

/// The structures that say which features a device has, and that ask for them.
#[derive(Default)]
struct Features {
    dots: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    halves: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
    storage: vk::PhysicalDevice16BitStorageFeatures<'static>,
    model: vk::PhysicalDeviceVulkanMemoryModelFeatures<'static>,
    statistics: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
}

impl Features {
    fn chain(&mut self, dots: bool, matrices: bool, statistics: bool) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut chain = vk::PhysicalDeviceFeatures2::default();
        if dots {
            chain = chain.push_next(&mut self.dots);
        }
        if matrices {
            chain = chain.push_next(&mut self.matrices).push_next(&mut self.halves);
            chain = chain.push_next(&mut self.storage).push_next(&mut self.model);
        }
        if statistics {
            chain = chain.push_next(&mut self.statistics);
        }
        chain
    }
}

impl Abilities {
    pub(crate) fn query(
        instance: &Instance,
        handle: vk::PhysicalDevice,
        version: u32,
        extensions: &[vk::ExtensionProperties],
    ) -> Self {
        let offers_matrices = version >= vk::API_VERSION_1_2
            && instance.allows_matrices
            && lists(extensions, khr::cooperative_matrix::NAME);
        let mut found = Features::default();
        let mut chain = found.chain(
            lists(extensions, khr::shader_integer_dot_product::NAME),
            offers_matrices,
            lists(extensions, khr::pipeline_executable_properties::NAME),
        );
        let mut subgroups = vk::PhysicalDeviceSubgroupProperties::default();
        // SAFETY: the chains hold only what the device offers.
        unsafe {
            instance.raw.get_physical_device_features2(handle, &mut chain);
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut subgroups);
            instance.raw.get_physical_device_properties2(handle, &mut properties);
        }
        let core = chain.features;
        let has_subgroups = subgroups.supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
            && subgroups.supported_operations.contains(vk::SubgroupFeatureFlags::ARITHMETIC);
        let matrices_need = [
            has_subgroups.into(),
            found.matrices.cooperative_matrix,
            found.halves.shader_float16,
            found.storage.storage_buffer16_bit_access,
            found.storage.uniform_and_storage_buffer16_bit_access,
            found.model.vulkan_memory_model,
        ];
        Self {
            int64: core.shader_int64 == vk::TRUE,
            float64: core.shader_float64 == vk::TRUE,
            subgroup: has_subgroups.then_some(subgroups.subgroup_size as usize),
            byte_dots: found.dots.shader_integer_dot_product == vk::TRUE,
            matrix_side: (matrices_need == [vk::TRUE; 6]).then(|| matrix_side(instance, handle)).flatten(),
            statistics: found.statistics.pipeline_executable_info == vk::TRUE,
        }
    }

    /// Calls `open` with the features and the extensions to open the device with.
    pub(crate) fn request<T>(
        self,
        open: impl FnOnce(&mut vk::PhysicalDeviceFeatures2, Vec<&'static std::ffi::CStr>) -> T,
    ) -> T {
        let mut wanted = Features::default();
        wanted.dots.shader_integer_dot_product = vk::TRUE;
        wanted.matrices.cooperative_matrix = vk::TRUE;
        wanted.halves.shader_float16 = vk::TRUE;
        wanted.storage.storage_buffer16_bit_access = vk::TRUE;
        wanted.storage.uniform_and_storage_buffer16_bit_access = vk::TRUE;
        wanted.model.vulkan_memory_model = vk::TRUE;
        wanted.statistics.pipeline_executable_info = vk::TRUE;
        let core =
            vk::PhysicalDeviceFeatures::default().shader_int64(self.int64).shader_float64(self.float64);
        let extensions = [
            self.byte_dots.then_some(khr::shader_integer_dot_product::NAME),
            self.matrix_side.map(|_| khr::cooperative_matrix::NAME),
            self.statistics.then_some(khr::pipeline_executable_properties::NAME),
        ];
        let chain = wanted.chain(self.byte_dots, self.matrix_side.is_some(), self.statistics);
        open(&mut chain.features(core), extensions.into_iter().flatten().collect())
    }
}

/// naga has square matrices of these two sizes only.
fn matrix_side(instance: &Instance, handle: vk::PhysicalDevice) -> Option<usize> {
    let extension = khr::cooperative_matrix::Instance::new(&instance.loader, &instance.raw);
    // SAFETY: the device offers the extension.
    let shapes = unsafe { extension.get_physical_device_cooperative_matrix_properties(handle) }.ok()?;
    let (half, single) = (vk::ComponentTypeKHR::FLOAT16, vk::ComponentTypeKHR::FLOAT32);
    let suits = |shape: &vk::CooperativeMatrixPropertiesKHR, side| {
        [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
            && [shape.a_type, shape.b_type, shape.c_type, shape.result_type] == [half, half, single, single]
            && shape.scope == vk::ScopeKHR::SUBGROUP
    };
    [16, 8].into_iter().find(|&side| shapes.iter().any(|shape| suits(shape, side))).map(|side| side as usize)
}
