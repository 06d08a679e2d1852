//! What the commands print about devices, memory and values.

use engine::Result;
use engine::cpu::Simd;
use engine::gpu::DeviceInfo;
use engine::session::{Choice, Options, Session};
use engine::tensor::{Nested, show};

pub fn devices() -> Result<()> {
    println!("cpu       {} threads, {}", Options::default().threads, Simd::chosen()?.name());
    for (row, device) in (1..).zip(engine::gpu::devices().unwrap_or_default()) {
        let kind = device.kind.name();
        let gibibytes = device.memory as f64 / f64::from(1 << 30);
        println!("vulkan:{row}  {} ({kind}, {gibibytes:.1} GiB, {})", device.name, device.driver);
        println!("          f16: {}", f16_abilities(&device));
    }
    match Choice::of_this_machine(Options::default().threads)? {
        Choice::Gpu(device) => println!("The default is {}.", device.info.name),
        Choice::Cpu(cause) | Choice::Failed(cause) => println!("The default is the CPU, since {cause}"),
    }
    Ok(())
}

fn f16_abilities(device: &DeviceInfo) -> String {
    match device.has.matrices {
        Some(shape) => {
            format!("storage, arithmetic, {}x{}x{} matrices", shape.rows, shape.columns, shape.depth)
        }
        None if device.has.f16_arithmetic => "storage, arithmetic".into(),
        None if device.has.f16_storage => "storage".into(),
        None => "none".into(),
    }
}

pub fn device_of(session: &Session) -> String {
    session.gpu_name().map_or_else(|| format!("CPU, {} threads", session.threads()), String::from)
}

pub fn memory(session: &Session) {
    let Some(used) = session.device_memory() else { return };
    let [weights, arena, live, staging, reserved] =
        [used.weights, used.arena, used.live, used.staging, used.reserved]
            .map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!(
        "device memory: {reserved:.1} MiB, of which weights {weights:.1}, arena {arena:.2} (at most {live:.2} alive), staging {staging:.1}"
    );
}

/// The type, the shape and the first few elements.
pub fn value(value: &Nested) -> String {
    const SHOWN: usize = 6;
    let Nested::Tensor(tensor) = value else {
        return format!("{} of {} tensor(s)", value.kind(), value.leaves().len());
    };
    let number = |x: engine::tensor::Scalar| {
        if tensor.dtype().is_float() { format!("{:.5e}", x.to_f64()) } else { x.to_string() }
    };
    let elements = tensor.strings().iter().map(|text| format!("{text:?}")).chain(tensor.values().map(number));
    let more = if tensor.len() > SHOWN { " ..." } else { "" };
    format!(
        "{} [{}] {}{more}",
        tensor.dtype(),
        show(tensor.shape()),
        elements.take(SHOWN).collect::<Vec<_>>().join(" ")
    )
}
