//! Region-restricted convolution and its benchmark. The R code has checked the arguments.

use engine::region::{Benchmark, Measurement, Pass, RegionConv};
use engine::session::Request;
use engine::tensor::{DType, Tensor};
use engine::threads::Pool;
use engine::{Error, ErrorKind, Result, error};
use extendr_api::prelude::*;
use profiler::record::Call;

use crate::reorder::convert;
use crate::to_r::{self, Style};
use crate::{answer, options, recording};

/// `None` unless there are `N` integers.
fn sizes<const N: usize>(value: &Robj) -> Option<[usize; N]> {
    <[i32; N]>::try_from(value.as_integer_slice()?).ok().map(|sizes| sizes.map(|size| size as usize))
}

/// Doubles become float32, integers int32 and raw bytes uint8. `NULL` is an operand that is left out.
fn operand(value: &Robj, pool: &Pool) -> Result<Option<Tensor>> {
    fn filled<A: Copy + Sync, B: bytemuck::Pod + Send>(
        dtype: DType,
        (shape, pool): (&[usize], &Pool),
        from: Option<&[A]>,
        f: fn(A) -> B,
    ) -> Option<Result<Tensor>> {
        from.map(|from| Tensor::build(dtype, shape, |to| convert(from, to, shape, pool, |&x| f(x))))
    }
    let dim = value.dim().map(|dim| dim.iter().map(|size| size.0 as usize).collect());
    let place = (&dim.unwrap_or(vec![value.len()])[..], pool);
    filled(DType::F32, place, value.as_real_slice(), |x| x as f32)
        .or_else(|| filled(DType::I32, place, value.as_integer_slice(), |x| x))
        .or_else(|| filled(DType::U8, place, value.as_raw_slice(), i32::from))
        .transpose()
}

/// `operands` are in the engine's order, and `window` has the groups, the kernel, the padding, which is `NULL`
/// for "same", the stride and the dilation.
#[extendr]
fn engine_region_conv(pass: &str, operands: List, window: List, device: Robj, threads: Robj) -> Robj {
    answer(|| {
        let options = options(&device, &threads)?;
        let window: Vec<_> = window.values().collect();
        let conv = || {
            let [groups, kernel, pads, strides, dilations] = &window[..] else { return None };
            let kernel = sizes(kernel)?;
            let strides = sizes(strides)?;
            let dilations = sizes(dilations)?;
            Some(RegionConv { groups: sizes::<1>(groups)?[0], kernel, pads: sizes(pads), strides, dilations })
        };
        let known = conv().zip(Pass::ALL.into_iter().find(|known| known.name() == pass));
        let (conv, pass) = known.ok_or_else(|| error!(Input, "the pass or its window is not valid"))?;

        let pool = Pool::shared(options.threads);
        let mut tensors = [const { None }; 5];
        for (tensor, value) in tensors.iter_mut().zip(operands.values()) {
            *tensor = operand(&value, &pool)?;
        }
        let (mut session, inputs) = conv.prepare(pass, tensors, options)?;
        let mut watch = recording::start(false);
        let outcome = (session.run_timed(inputs, &Request::default(), &mut watch)).and_then(|answer| {
            Style { flat: false, integer64: false, pool: &pool }.value(&answer.outputs[0].1)
        });
        recording::stop(&mut watch, &session, &Call::default(), outcome.as_ref().err());
        // The caller gave arguments, and knows of no model.
        outcome.map_err(|error| match error.kind {
            ErrorKind::Model => Error { kind: ErrorKind::Input, ..error },
            _ => error,
        })
    })
}

/// `shape` may be `NULL`.
#[extendr]
fn engine_region_benchmark(shape: Robj, filters: &[i32], runs: i32, device: Robj, threads: Robj) -> Robj {
    answer(|| {
        let benchmark = Benchmark::new(options(&device, &threads)?, sizes(&shape))?;
        let mut rows = Vec::new();
        for (&filter, pass) in filters.iter().flat_map(|filter| Pass::ALL.map(|pass| (filter, pass))) {
            rows.extend(benchmark.measure(filter as usize, pass, runs as usize, false)?);
        }
        let numbers = |field: fn(&Measurement) -> f64| rows.iter().map(field).collect::<Vec<_>>();
        let columns = list!(
            filter = rows.iter().map(|row| row.filter as i32).collect::<Vec<_>>(),
            pass = to_r::texts(rows.iter().map(|row| row.pass.name())),
            labels = rows.iter().map(Measurement::label_type).collect::<Vec<_>>(),
            ms = numbers(|row| row.millis),
            tflops = numbers(|row| row.tflops),
            gb_per_s = numbers(|row| row.gigabytes_a_second),
            ratio = numbers(|row| row.ratio)
        );
        let device = to_r::text(&benchmark.device);
        let shape = benchmark.shape.map(|size| size as i32).to_vec();
        Ok(list!(columns = columns, device = device, shape = shape, reduced = benchmark.is_reduced).into())
    })
}

extendr_module! {
    mod region;
    fn engine_region_conv;
    fn engine_region_benchmark;
}
