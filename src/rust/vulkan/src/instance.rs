//! The process's one Vulkan instance, and the validation layer where it is asked for.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use ash::{ext, khr, vk};
use once_cell::sync::OnceCell;

use crate::{DeviceInfo, Error, Result};

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// What the validation layer has reported and nobody has been told yet.
static COMPLAINTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// It is never destroyed: drivers differ in what they allow while a process exits.
pub(crate) struct Instance {
    pub raw: ash::Instance,
    pub loader: ash::Entry,

    /// A validation layer that is older than cooperative matrices takes them for an error.
    pub allows_matrices: bool,
    process: u32,
}

/// With `VULKONNX_VALIDATE=1`, the layer checks every call and all synchronisation, and must be installed.
pub fn is_validating() -> bool {
    static IS_ASKED_FOR: OnceCell<bool> = OnceCell::new();
    *IS_ASKED_FOR.get_or_init(|| std::env::var("VULKONNX_VALIDATE").is_ok_and(|value| value == "1"))
}

/// The devices that can run our kernels, in the loader's order.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let instance = Instance::get()?;
    // SAFETY: the instance is valid.
    let handles = unsafe { instance.raw.enumerate_physical_devices() };
    let handles = handles.map_err(|code| Error::Unavailable(format!("no driver answers ({code:?})")))?;
    Ok(handles.into_iter().filter_map(|handle| DeviceInfo::query(instance, handle)).collect())
}

impl Instance {
    pub fn get() -> Result<&'static Self> {
        static INSTANCE: OnceCell<Result<Instance>> = OnceCell::new();
        let instance = INSTANCE.get_or_init(Self::create).as_ref().map_err(Error::clone)?;
        if instance.is_inherited() { Err(Error::Forked) } else { Ok(instance) }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// With the first library that has a driver.
    fn create() -> Result<Self> {
        let mut failure = Error::Unavailable("its loader library is not installed".into());
        for library in crate::loader::libraries() {
            // SAFETY: this runs the initialisers of a Vulkan library that the user has installed.
            let Ok(loader) = (unsafe { ash::Entry::load_from(library) }) else { continue };
            match Self::create_with(loader) {
                Ok(instance) => return Ok(instance),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn create_with(loader: ash::Entry) -> Result<Self> {
        // SAFETY: a query with no arguments.
        let offered = unsafe { loader.enumerate_instance_extension_properties(None) }?;
        let validates = is_validating();

        let application =
            vk::ApplicationInfo::default().engine_name(c"vulkonnx").api_version(vk::API_VERSION_1_2);
        let mut create = vk::InstanceCreateInfo::default().application_info(&application);
        let mut extensions = Vec::new();
        // MoltenVK shows itself only to those who ask for portable drivers.
        if crate::info::lists(&offered, khr::portability_enumeration::NAME) {
            extensions.push(khr::portability_enumeration::NAME.as_ptr());
            create = create.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
        }
        let layers = [VALIDATION_LAYER.as_ptr()];
        let checks = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
        let mut features = vk::ValidationFeaturesEXT::default().enabled_validation_features(&checks);
        if validates {
            extensions.extend([ext::debug_utils::NAME.as_ptr(), ext::validation_features::NAME.as_ptr()]);
            create = create.enabled_layer_names(&layers).push_next(&mut features);
        }
        // SAFETY: all that `create` points to outlives the call.
        let raw = unsafe { loader.create_instance(&create.enabled_extension_names(&extensions), None) };
        let raw = raw.map_err(|code| match code {
            vk::Result::ERROR_LAYER_NOT_PRESENT => {
                Error::Unavailable("the validation layer is not installed".into())
            }
            _ => Error::Unavailable(format!("no driver is installed ({code:?})")),
        })?;

        if validates {
            let listener = vk::DebugUtilsMessengerCreateInfoEXT::default()
                .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
                .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
                .pfn_user_callback(Some(note_complaint));
            // SAFETY: the extension is enabled, and the callback is a plain function.
            unsafe {
                ext::debug_utils::Instance::new(&loader, &raw).create_debug_utils_messenger(&listener, None)
            }?;
        }
        let is_old = |layer: &vk::LayerProperties| {
            layer.layer_name_as_c_str() == Ok(VALIDATION_LAYER)
                && layer.spec_version < vk::make_api_version(0, 1, 3, 255)
        };
        // SAFETY: a query with no arguments.
        let allows_matrices =
            !validates || !unsafe { loader.enumerate_instance_layer_properties() }?.iter().any(is_old);
        Ok(Self { raw, loader, allows_matrices, process: std::process::id() })
    }
}

/// Turns what the validation layer has reported since the last call into an error.
pub(crate) fn check_complaints() -> Result<()> {
    match COMPLAINTS.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default().first() {
        Some(first) => Err(Error::Failed(format!("the validation layer reports: {first}"))),
        None => Ok(()),
    }
}

unsafe extern "system" fn note_complaint(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data for the length of the call.
    if let (Some(message), Ok(mut all)) = (unsafe { (*data).message_as_c_str() }, COMPLAINTS.lock()) {
        all.push(message.to_string_lossy().into_owned());
    }
    vk::FALSE
}
