// The end of attention: four sums of weighted values are divided by the total of the weights.

#include "epilogue"

fn finish_query(row: i32, quad: i32, sums: vec4<f32>, total: f32) {
    let nan = from_bits(0x7fc00000u);
    var results = sums / total;
    if is_nan_f32(total) {
        results = vec4(${"0.0" if zeroes_nan else "nan"});
    } else if total == 0.0 {
        results = vec4(${"0.0" if zeroes_blind else "nan"});
    }
    finish(locate(row), 4 * quad, results);
}
