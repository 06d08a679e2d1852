//! What to install, on this system, for Vulkan to find a GPU.

use std::path::Path;

const NVIDIA: &str = "0x10de";
const AMD: &str = "0x1002";
const INTEL: &str = "0x8086";

const MESA: &str = "Install Vulkan's loader and Mesa's drivers: `apt install libvulkan1 mesa-vulkan-drivers` on \
    Debian and Ubuntu, or `dnf install vulkan-loader mesa-vulkan-drivers` on Fedora.";

/// One sentence or a few.
pub fn advice() -> &'static str {
    match std::env::consts::OS {
        "macos" => {
            "Install MoltenVK, with `brew install molten-vk` or with LunarG's Vulkan SDK, and start again."
        }
        "windows" => {
            "Install the newest graphics driver from NVIDIA, AMD or Intel, which brings Vulkan, and start again. \
             The one from Windows Update may lack it."
        }
        _ => on_linux(Path::new("/")),
    }
}

fn on_linux(root: &Path) -> &'static str {
    let has = |file: &str| root.join(file).exists();
    let in_container = has(".dockerenv") || has("run/.containerenv");
    let makers = gpu_makers(root);
    let has_gpu_of = |maker: &str| makers.iter().any(|found| found == maker);
    if has("dev/dxg") {
        "WSL gets no Vulkan driver from the GPU's maker. Run on Windows itself to use the GPU."
    } else if in_container && (has_gpu_of(NVIDIA) || has("dev/nvidiactl")) {
        "Start the container with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=all`, and install `libvulkan1`, \
         `libegl1` and `libxext6` in it."
    } else if has("dev/nvidiactl") {
        "NVIDIA's driver is there without Vulkan. Install `libvulkan1`, with `libnvidia-gl-VERSION` on Ubuntu or \
         `nvidia-vulkan-icd` on Debian."
    } else if has_gpu_of(NVIDIA) {
        "Install NVIDIA's driver with its graphics libraries, and Vulkan's loader (`libvulkan1` or `vulkan-loader`)."
    } else if in_container && !has("dev/dri") && (has_gpu_of(AMD) || has_gpu_of(INTEL)) {
        "Start the container with `--device /dev/dri`, and install `libvulkan1` and `mesa-vulkan-drivers` in it."
    } else if is_forbidden(&root.join("dev/dri/renderD128")) {
        "This user may not open the GPU in /dev/dri. Join the group `render`, and log in again."
    } else if has("dev/dri/renderD128") || has_gpu_of(AMD) || has_gpu_of(INTEL) {
        MESA
    } else {
        "This machine shows no GPU, so there is nothing to install. Use the CPU."
    }
}

/// The vendor of each display controller on the PCI bus.
fn gpu_makers(root: &Path) -> Vec<String> {
    let maker = |device: std::fs::DirEntry| {
        let read = |name| std::fs::read_to_string(device.path().join(name)).ok();
        read("class")?.starts_with("0x03").then_some(read("vendor")?.trim().to_owned())
    };
    root.join("sys/bus/pci/devices").read_dir().into_iter().flatten().flatten().filter_map(maker).collect()
}

fn is_forbidden(device: &Path) -> bool {
    let opened = std::fs::File::options().read(true).write(true).open(device);
    opened.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

#[test]
fn the_advice_suits_the_machine() {
    // The class and the vendor of a PCI device, other files, and words of the advice.
    let cases: [([&str; 2], &[&str], &str); 8] = [
        (["0x020000", INTEL], &[], "no GPU"),
        (["0x030000", INTEL], &["dev/dri/renderD128"], "apt install libvulkan1 mesa"),
        (["0x030000", AMD], &[".dockerenv"], "--device /dev/dri"),
        (["0x030000", AMD], &[".dockerenv", "dev/dri/renderD128"], "apt install libvulkan1 mesa"),
        (["0x030200", NVIDIA], &[], "Install NVIDIA's driver"),
        (["0x030200", NVIDIA], &["dev/nvidiactl"], "nvidia-vulkan-icd"),
        (["0x030200", NVIDIA], &["run/.containerenv"], "NVIDIA_DRIVER_CAPABILITIES"),
        (["0x030200", "0x1414"], &["dev/dxg"], "WSL"),
    ];
    for ([class, vendor], files, words) in cases {
        let root = tempfile::tempdir().unwrap();
        let card = [("sys/bus/pci/devices/0/class", class), ("sys/bus/pci/devices/0/vendor", vendor)];
        for (file, text) in files.iter().map(|&file| (file, "")).chain(card) {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        assert!(on_linux(root.path()).contains(words), "{files:?}: {}", on_linux(root.path()));
    }
}
