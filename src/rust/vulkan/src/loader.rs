//! Where each system keeps the library that Vulkan is reached through.

use std::env::consts::OS;
use std::path::{Path, PathBuf};

/// In the order to try them. `VULKONNX_VULKAN_LIBRARY` names one in place of all.
pub(crate) fn libraries() -> Vec<PathBuf> {
    let setting = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    match (setting("VULKONNX_VULKAN_LIBRARY"), OS) {
        (Some(named), _) => vec![named],
        (None, "windows") => vec!["vulkan-1.dll".into()],
        (None, "macos") => on_macos(setting("VULKAN_SDK"), setting("HOME").as_deref()),
        (None, _) => vec!["libvulkan.so.1".into()],
    }
}

/// macOS has no Vulkan of its own, and does not search the folders that it is installed to. MoltenVK has the
/// loader's interface, so it serves where there is no loader, or one that knows no driver.
fn on_macos(sdk: Option<PathBuf>, home: Option<&Path>) -> Vec<PathBuf> {
    // An empty folder leaves the search to the system, which heeds `DYLD_LIBRARY_PATH`.
    let mut folders = vec![PathBuf::new()];
    folders.extend(sdk.map(|sdk| sdk.join("lib")));
    // Homebrew on Apple's processors; Homebrew on Intel's, and the SDK's system-wide copy; MacPorts.
    folders.extend(["/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"].map(PathBuf::from));
    folders.extend(home.and_then(newest_sdk).map(|sdk| sdk.join("macOS/lib")));
    let in_each = |name| folders.iter().map(move |folder| folder.join(name));
    in_each("libvulkan.1.dylib").chain(in_each("libMoltenVK.dylib")).collect()
}

/// The SDK's installer makes a folder for each version, such as `~/VulkanSDK/1.4.309.0`.
fn newest_sdk(home: &Path) -> Option<PathBuf> {
    let with_version = |entry: std::fs::DirEntry| {
        let version: Option<Vec<u32>> =
            entry.file_name().to_str()?.split('.').map(|n| n.parse().ok()).collect();
        Some((version?, entry.path()))
    };
    Some(home.join("VulkanSDK").read_dir().ok()?.flatten().filter_map(with_version).max()?.1)
}

#[test]
fn a_mac_is_searched_for_a_loader_and_then_for_moltenvk() {
    let home = tempfile::tempdir().unwrap();
    for folder in ["1.3.296.0", "1.4.99.0", "1.4.309.0", "notes"] {
        std::fs::create_dir_all(home.path().join("VulkanSDK").join(folder)).unwrap();
    }
    let found = on_macos(Some("/sdk".into()), Some(home.path()));
    let places = [
        "libvulkan.1.dylib".into(),
        "/sdk/lib/libvulkan.1.dylib".into(),
        "/opt/homebrew/lib/libvulkan.1.dylib".into(),
        "/usr/local/lib/libvulkan.1.dylib".into(),
        "/opt/homebrew/lib/libMoltenVK.dylib".into(),
        home.path().join("VulkanSDK/1.4.309.0/macOS/lib/libMoltenVK.dylib"),
    ]
    .map(|path: PathBuf| found.iter().position(|other| *other == path).unwrap());
    assert!(places.is_sorted(), "{found:?}");
}
