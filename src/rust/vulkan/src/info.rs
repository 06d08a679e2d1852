//! What a physical device is and what it can do.

use std::ffi::CStr;

use ash::{amd, ext, khr, nv, vk};

use crate::Abilities;
use crate::instance::Instance;

/// From the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    Discrete,
    Integrated,
    Virtual,
    Other,
    Software,
}

impl DeviceKind {
    fn of(device_type: vk::PhysicalDeviceType) -> Self {
        match device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => Self::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => Self::Integrated,
            vk::PhysicalDeviceType::VIRTUAL_GPU => Self::Virtual,
            vk::PhysicalDeviceType::CPU => Self::Software,
            _ => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Virtual => "virtual",
            Self::Other => "other",
            Self::Software => "software",
        }
    }
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    pub kind: DeviceKind,
    pub driver: String,
    pub api_version: String,
    /// Bytes in the largest heap on the device.
    pub memory: u64,
    /// What this process may still take of it. All of it, where the driver does not say.
    pub free_memory: u64,
    /// NVIDIA's multiprocessors or AMD's compute units. Other drivers do not say.
    pub cores: Option<u32>,
    pub has: Abilities,
    /// Changes with the device and with its driver's compiler.
    pub cache_id: u128,
    pub max_threads: usize,
    pub max_binding_bytes: usize,
    pub max_buffer_bytes: usize,
    pub max_bindings: usize,
    pub max_push_bytes: usize,
    pub max_shared_bytes: usize,
    /// Mesa's lavapipe silently ends a shader's loops after 65,535 iterations in all.
    pub cuts_long_loops: bool,
    /// The widths of the floats for which a shader may ask that NaN, infinity and -0 be kept.
    pub keeps_nan_in: Vec<u32>,
    pub shared_memory: Option<SharedMemory>,
    pub(crate) handle: vk::PhysicalDevice,
    pub(crate) queue_family: u32,
    pub(crate) timestamp_bits: u32,
    pub(crate) nanoseconds_a_tick: f64,
    pub(crate) is_portable_subset: bool,
}

/// A type of memory that is both the device's own and the host's.
#[derive(Clone, Copy, Debug)]
pub struct SharedMemory {
    pub(crate) index: usize,
    /// Without the host's caches, it is quick to write but very slow to read. AMD's is of that kind.
    pub is_cached: bool,
}

pub(crate) fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

pub(crate) fn text<E>(field: Result<&CStr, E>) -> String {
    field.map_or(String::new(), |text| text.to_string_lossy().into_owned())
}

impl DeviceInfo {
    pub fn is_software(&self) -> bool {
        self.kind == DeviceKind::Software
    }

    /// The best device has the least.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.kind, std::cmp::Reverse(self.memory))
    }

    /// `None` for a device below Vulkan 1.1, or with no compute queue.
    pub(crate) fn query(owner: &Instance, handle: vk::PhysicalDevice) -> Option<Self> {
        let instance = &owner.raw;
        // SAFETY: these only query a handle of this instance.
        let (core, families, extensions) = unsafe {
            (
                instance.get_physical_device_properties(handle),
                instance.get_physical_device_queue_family_properties(handle),
                instance.enumerate_device_extension_properties(handle).ok()?,
            )
        };
        let queue_family =
            families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))?;
        if core.api_version < vk::API_VERSION_1_1 {
            return None;
        }

        let Extended { sizes, driver, floats, cores } =
            Extended::query(instance, handle, core.api_version, &extensions);
        let (memory, free_memory) =
            largest_heap(instance, handle, lists(&extensions, ext::memory_budget::NAME));
        let limits = core.limits;
        let version = core.api_version;
        // MoltenVK reports all of Metal's slots for buffers, but may take two, for push constants and for lengths.
        let taken_slots = if driver.driver_id == vk::DriverId::MOLTENVK { 2 } else { 0 };
        let is_discrete = core.device_type == vk::PhysicalDeviceType::DISCRETE_GPU;
        // SAFETY: this only queries a handle of this instance.
        let memory_types = unsafe { instance.get_physical_device_memory_properties(handle) };
        Some(Self {
            name: text(core.device_name_as_c_str()),
            kind: DeviceKind::of(core.device_type),
            driver: format!(
                "{} {}",
                text(driver.driver_name_as_c_str()),
                text(driver.driver_info_as_c_str())
            ),
            api_version: format!("{}.{}", vk::api_version_major(version), vk::api_version_minor(version)),
            memory,
            free_memory,
            cores,
            has: Abilities::query(owner, handle, version, &extensions),
            cache_id: u128::from_le_bytes(core.pipeline_cache_uuid)
                ^ u128::from(core.vendor_id) << 64
                ^ u128::from(core.device_id) << 32
                ^ u128::from(core.driver_version),
            max_threads: limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0])
                as usize,
            max_binding_bytes: limits.max_storage_buffer_range as usize,
            max_buffer_bytes: sizes.max_memory_allocation_size.min(memory) as usize,
            max_bindings: limits.max_per_stage_descriptor_storage_buffers as usize - taken_slots,
            max_push_bytes: limits.max_push_constants_size as usize,
            max_shared_bytes: limits.max_compute_shared_memory_size as usize,
            cuts_long_loops: driver.driver_id == vk::DriverId::MESA_LLVMPIPE,
            keeps_nan_in: widths_that_keep_nan(&floats),
            shared_memory: if is_discrete { None } else { SharedMemory::find(&memory_types, memory) },
            handle,
            queue_family: queue_family as u32,
            timestamp_bits: families[queue_family].timestamp_valid_bits,
            nanoseconds_a_tick: limits.timestamp_period.into(),
            is_portable_subset: lists(&extensions, khr::portability_subset::NAME),
        })
    }
}

/// The properties that Vulkan 1.0 lacks. Those that a device does not know of are zeros.
struct Extended {
    sizes: vk::PhysicalDeviceMaintenance3Properties<'static>,
    driver: vk::PhysicalDeviceDriverProperties<'static>,
    floats: vk::PhysicalDeviceFloatControlsProperties<'static>,
    cores: Option<u32>,
}

impl Extended {
    fn query(
        instance: &ash::Instance,
        handle: vk::PhysicalDevice,
        version: u32,
        extensions: &[vk::ExtensionProperties],
    ) -> Self {
        let mut sizes = vk::PhysicalDeviceMaintenance3Properties::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut radeon = vk::PhysicalDeviceShaderCorePropertiesAMD::default();
        let mut floats = vk::PhysicalDeviceFloatControlsProperties::default();
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut sizes);
        if version >= vk::API_VERSION_1_2 || lists(extensions, khr::driver_properties::NAME) {
            properties = properties.push_next(&mut driver);
        }
        if version >= vk::API_VERSION_1_2 {
            properties = properties.push_next(&mut floats);
        }
        if lists(extensions, nv::shader_sm_builtins::NAME) {
            properties = properties.push_next(&mut nvidia);
        }
        if lists(extensions, amd::shader_core_properties::NAME) {
            properties = properties.push_next(&mut radeon);
        }
        // SAFETY: the chain holds only what the device offers.
        unsafe { instance.get_physical_device_properties2(handle, &mut properties) };
        let radeon_cores = radeon.shader_engine_count
            * radeon.shader_arrays_per_engine_count
            * radeon.compute_units_per_shader_array;
        let cores = Some(nvidia.shader_sm_count + radeon_cores).filter(|&cores| cores > 0);
        Self { sizes, driver, floats, cores }
    }
}

fn widths_that_keep_nan(floats: &vk::PhysicalDeviceFloatControlsProperties) -> Vec<u32> {
    let offers = [
        (16, floats.shader_signed_zero_inf_nan_preserve_float16),
        (32, floats.shader_signed_zero_inf_nan_preserve_float32),
        (64, floats.shader_signed_zero_inf_nan_preserve_float64),
    ];
    offers.into_iter().filter(|offer| offer.1 == vk::TRUE).map(|offer| offer.0).collect()
}

impl SharedMemory {
    /// In the device's main heap, which has `heap_bytes`.
    fn find(memory: &vk::PhysicalDeviceMemoryProperties, heap_bytes: u64) -> Option<Self> {
        type Flags = vk::MemoryPropertyFlags;
        let shared = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let with = |flags| {
            memory.memory_types_as_slice().iter().position(|kind| {
                kind.property_flags == flags
                    && memory.memory_heaps[kind.heap_index as usize].size == heap_bytes
            })
        };
        let cached = with(shared | Flags::HOST_CACHED);
        Some(Self { index: cached.or(with(shared))?, is_cached: cached.is_some() })
    }
}

/// Its size, and how much of it is free.
fn largest_heap(instance: &ash::Instance, handle: vk::PhysicalDevice, has_budget: bool) -> (u64, u64) {
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let mut query = vk::PhysicalDeviceMemoryProperties2::default();
    if has_budget {
        query = query.push_next(&mut budget);
    }
    // SAFETY: the chain holds only what the device offers.
    unsafe { instance.get_physical_device_memory_properties2(handle, &mut query) };
    let memory = query.memory_properties;
    let heaps = memory.memory_heaps_as_slice().iter().enumerate();
    let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    local.max_by_key(|(_, heap)| heap.size).map_or((0, 0), |(index, heap)| {
        let left = budget.heap_budget[index].saturating_sub(budget.heap_usage[index]);
        (heap.size, if has_budget { left } else { heap.size })
    })
}

#[test]
fn shared_memory_is_found_only_in_the_main_heap() {
    const LOCAL: u32 = 1;
    const MAPPED: u32 = 2 | 4;
    const CACHED: u32 = 8;
    // The flags and the heap of each type. Heap 0 is the main one.
    let find = |types: &[(u32, u32)]| {
        let describe = |&(flags, heap_index)| vk::MemoryType {
            property_flags: vk::MemoryPropertyFlags::from_raw(flags),
            heap_index,
        };
        let memory = vk::PhysicalDeviceMemoryProperties::default()
            .memory_heaps(&[8 << 30, 256 << 20].map(|size| vk::MemoryHeap::default().size(size)))
            .memory_types(&Vec::from_iter(types.iter().map(describe)));
        SharedMemory::find(&memory, 8 << 30).map(|found| (found.index, found.is_cached))
    };
    assert_eq!(find(&[(LOCAL, 0), (LOCAL | MAPPED, 0), (LOCAL | MAPPED | CACHED, 0)]), Some((2, true)));
    assert_eq!(find(&[(LOCAL, 0), (MAPPED | CACHED, 1), (LOCAL | MAPPED, 0)]), Some((2, false)));
    assert_eq!(find(&[(LOCAL, 0), (MAPPED | CACHED, 1), (LOCAL | MAPPED, 1)]), None);
}
