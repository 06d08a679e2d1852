//! Winograd's transforms along one axis, at `N` points: 0, some pairs of opposite numbers, and infinity.
//!
//! A filter of `taps` and `N` inputs give `N + 1 - taps` outputs, for `N` products.

// Every unsafe function needs only `V`'s instructions.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, clippy::needless_range_loop)]

use crate::cpu::simd::Vector;
use crate::plan::winograd::POINTS;

const MOST_PAIRS: usize = 3;

/// The positive points.
const fn pairs(points: usize) -> &'static [f32] {
    if points == 6 { &[POINTS.0, POINTS.1] } else { &[0.5, 1.0, 2.0] }
}

/// For each pair, the polynomial in `x * x` that is 0 at all other pairs, from its lowest power on. The last is 0 at
/// all.
const fn vanishing(points: usize) -> [[f32; MOST_PAIRS + 1]; MOST_PAIRS + 1] {
    let pairs = pairs(points);
    let mut all = [[1.0, 0.0, 0.0, 0.0]; MOST_PAIRS + 1];
    let mut index = 0;
    while index < all.len() * pairs.len() {
        let own = index / pairs.len();
        let other = index % pairs.len();
        if own != other {
            let [a, b, c, d] = all[own];
            let square = pairs[other] * pairs[other];
            all[own] = [-square * a, a - square * b, b - square * c, c - square * d];
        }
        index += 1;
    }
    all
}

/// What a tap adds to a filter's value at a point.
pub fn filter_factor(points: usize, point: usize, tap: usize, taps: usize) -> f32 {
    if point == points - 1 {
        return if tap == taps - 1 { 1.0 } else { 0.0 };
    }
    let both_signs = pairs(points).iter().flat_map(|&x| [f64::from(x), -f64::from(x)]);
    let finite: Vec<f64> = std::iter::once(0.0).chain(both_signs).collect();
    let x = finite[point];
    let scale: f64 = finite.iter().filter(|&&other| other != x).map(|other| x - other).product();
    (x.powi(tap as i32) / scale) as f32
}

/// `sum + factor * x`.
#[inline(always)]
unsafe fn plus<V: Vector>(sum: V, factor: f32, x: V) -> V {
    if factor == 1.0 { sum.add(x) } else { sum.add_product(V::splat(factor), x) }
}

/// Every other input from `first` on, weighted by a polynomial of this `degree` whose highest coefficient is 1.
#[inline(always)]
unsafe fn weigh<V: Vector>(inputs: &[V], first: usize, polynomial: &[f32], degree: usize) -> V {
    let mut sum = inputs[first + 2 * degree];
    for power in 0..degree {
        sum = plus(sum, polynomial[power], inputs[first + 2 * power]);
    }
    sum
}

/// From inputs to their values at the points.
#[inline(always)]
pub unsafe fn forward<V: Vector, const N: usize>(inputs: [V; N]) -> [V; N] {
    let pairs = const { pairs(N) };
    let vanishing = const { vanishing(N) };
    let mut values = inputs;
    values[0] = weigh(&inputs, 0, &vanishing[MOST_PAIRS], pairs.len());
    values[N - 1] = weigh(&inputs, 1, &vanishing[MOST_PAIRS], pairs.len());
    for pair in 0..pairs.len() {
        let odd = weigh(&inputs, 1, &vanishing[pair], pairs.len() - 1);
        let even = weigh(&inputs, 2, &vanishing[pair], pairs.len() - 1);
        values[2 * pair + 1] = plus(even, pairs[pair], odd);
        values[2 * pair + 2] = plus(even, -pairs[pair], odd);
    }
    values
}

/// From the products at the points to `M` outputs.
#[inline(always)]
pub unsafe fn backward<V: Vector, const N: usize, const M: usize>(products: [V; N]) -> [V; M] {
    let pairs = const { pairs(N) };
    let mut outputs = [V::splat(-0.0); M];
    outputs[0] = products[0];
    outputs[M - 1] = products[N - 1];
    for pair in 0..pairs.len() {
        let [positive, negative] = [products[2 * pair + 1], products[2 * pair + 2]];
        let parts = [positive.add(negative), positive.sub(negative)];
        let mut power = 1.0;
        for output in 0..M {
            outputs[output] = plus(outputs[output], power, parts[output % 2]);
            power *= pairs[pair];
        }
    }
    outputs
}
