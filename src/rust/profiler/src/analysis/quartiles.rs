//! The median of some times, and the quartiles on either side.

/// As R's `quantile()` gives them, and NaN for no values.
pub fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    quartiles_with_zeros(values.collect(), 0)
}

/// Of `values` that are not negative, and of `zeros` more that are 0.
pub fn quartiles_with_zeros(mut values: Vec<f64>, zeros: usize) -> [f64; 3] {
    if values.is_empty() {
        return [f64::NAN; 3];
    }
    values.sort_by(f64::total_cmp);
    let at = |place: f64| (place as usize).checked_sub(zeros).map_or(0.0, |index| values[index]);
    [0.25, 0.5, 0.75].map(|share| {
        let place = (values.len() + zeros - 1) as f64 * share;
        at(place) + (at(place.ceil()) - at(place)) * place.fract()
    })
}
