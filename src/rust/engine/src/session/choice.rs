//! What a model runs on when its user names no device, and why.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use vulkan::{DeviceInfo, DeviceKind};

use super::one_node::one_node;
use super::{Device, Options, Request};
use crate::gpu::{self, CacheFile};
use crate::onnx::proto::NodeProto;
use crate::tensor::{DType, Nested, Tensor};
use crate::threads::default_threads;
use crate::{Error, Result, error, interrupt};

/// A network has small steps that a GPU is worse at, so on one large product it must lead by this much.
const LEAD: f64 = 1.2;
/// The sides of the products that are timed. A device that takes longer than `SLOW` for one is spared the next.
const SIDES: [usize; 2] = [256, 1024];
const SLOW: Duration = Duration::from_millis(5);
/// Each is repeated for this long, in which an idle GPU raises its clock.
const REPEATED: Duration = Duration::from_millis(100);

pub enum Choice {
    Gpu(Arc<vulkan::Device>),
    /// There is no GPU that would be faster. The error has the cause and the way out.
    Cpu(Error),
    /// There is one, but it does not work.
    Failed(Error),
}

impl Choice {
    /// For a model that has this many threads on the CPU. Only an interrupt is an error.
    pub fn of_this_machine(threads: usize) -> Result<Self> {
        match gpu::devices() {
            Ok(devices) => Self::among(&devices, threads),
            Err(error) => Ok(Self::Cpu(error)),
        }
    }

    /// The best of the rows of [`gpu::devices`] that opens and is worth taking.
    pub fn among(devices: &[DeviceInfo], threads: usize) -> Result<Self> {
        let mut gpus: Vec<_> = (1..).zip(devices).filter(|(_, info)| !info.is_software()).collect();
        gpus.sort_by_key(|(_, info)| info.rank());
        let mut first_refusal = None;
        for (row, info) in gpus {
            let choice = Self::consider(row, info, threads).unwrap_or_else(|cause| {
                let error = error!(Device, "the GPU `{}` does not work: {}", info.name, cause.message);
                Self::Failed(error.hint("Update its driver, and close programs that fill its memory."))
            });
            interrupt::check()?;
            if let Self::Gpu(_) = choice {
                return Ok(choice);
            }
            first_refusal.get_or_insert(choice);
        }
        Ok(first_refusal.unwrap_or_else(|| {
            let error = match devices.first() {
                Some(info) => error!(Device, "Vulkan has only a software driver, `{}`", info.name),
                None => error!(Device, "there is no device with Vulkan 1.1"),
            };
            Self::Cpu(error.hint(vulkan::advice()))
        }))
    }

    fn consider(row: usize, info: &DeviceInfo, threads: usize) -> Result<Self> {
        let device = vulkan::Device::open(info)?;
        if info.kind == DeviceKind::Discrete {
            return Ok(Self::Gpu(device));
        }
        let [gpu, core] = speeds(row, info)?;
        let cpu = core * threads.min(default_threads()) as f64;
        if gpu >= LEAD * cpu {
            return Ok(Self::Gpu(device));
        }
        let name = &info.name;
        let error = error!(Device, "`{name}` is no faster than the CPU: {gpu:.0} against {cpu:.0} GFLOP/s");
        Ok(Self::Cpu(error.hint(format!("Ask for the device \"vulkan:{row}\" to use it all the same."))))
    }
}

/// The GFLOP/s of a GPU and of one core of the CPU. They are measured once for each device and driver.
fn speeds(row: usize, info: &DeviceInfo) -> Result<[f64; 2]> {
    static KNOWN: Mutex<Vec<(u128, [f64; 2])>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, speeds)) = known().iter().find(|entry| entry.0 == info.cache_id) {
        return Ok(speeds);
    }
    let file = CacheFile::new("speeds", info);
    let speeds = match bytemuck::try_pod_read_unaligned(&file.read()) {
        Ok(stored) => stored,
        Err(_) => {
            // One thread is disturbed least by other work, such as that of other R processes.
            let measured = [gflops(Device::Vulkan(Some(row)))?, gflops(Device::Cpu)?];
            file.write(bytemuck::bytes_of(&measured));
            measured
        }
    };
    known().push((info.cache_id, speeds));
    Ok(speeds)
}

/// The best rate at which it squares a matrix, with the copies in and out.
fn gflops(device: Device) -> Result<f64> {
    let input = vec!["left".to_owned(), "right".to_owned()];
    let node = NodeProto { op_type: Some("MatMul".into()), input: input.clone(), ..Default::default() };
    let mut session = one_node(node, Options { device, threads: 1, ..Options::default() })?;
    let mut best: f64 = 0.0;
    for side in SIDES {
        let matrix = Nested::from(Tensor::zeros(DType::F32, &[side, side])?);
        let inputs: Vec<_> = input.iter().map(|name| (name.clone(), matrix.clone())).collect();
        let mut timed = || -> Result<Duration> {
            let start = Instant::now();
            session.run(inputs.clone(), &Request::default())?;
            Ok(start.elapsed())
        };
        // The first run compiles.
        let mut least = timed()?;
        let start = Instant::now();
        while start.elapsed() < REPEATED {
            least = least.min(timed()?);
        }
        best = best.max(2e-9 * side.pow(3) as f64 / least.as_secs_f64());
        if least > SLOW {
            break;
        }
    }
    Ok(best)
}
