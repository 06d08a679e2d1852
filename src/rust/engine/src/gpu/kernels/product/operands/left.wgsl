// The rows of a product's left matrix: those of a strided view, or a convolution's windows.

#if window
#include "window"

fn left_row(job: Job, row: i32) -> Row {
    return window_of(min(job.row + row, p.m - 1), job.batch * ${channels});
}

fn left_offset(row: Row, k: i32) -> i32 {
    let tap = quotient(k, ${channels});
    let at = tap_offset(row, tap);
    return select(-1, at + k - tap * ${channels}, at >= 0 && k < ${k});
}
#else
alias Row = i32;

fn left_row(job: Job, row: i32) -> Row {
    let within = min(job.row + row, p.m - 1);
#if is_grouped
    return left_rows(within) + job.batch * ${channels};
#else
    return left_rows(job.batch * p.m + within);
#endif
}

fn left_offset(row: Row, k: i32) -> i32 {
    return select(-1, row + k${"" if left_as_vectors else " * p.left_step"}, k < ${k});
}
#endif

#if left_in_octets is not defined or not left_in_octets
fn load_left(row: Row, k: i32) -> Quad {
    var quad = Quad();
#if form == "bytes"
    if k < ${k} {
#for i in range(4)
        let bytes${i} = (vec4<u32>(read_left((row >> 2u) + k + ${i})) & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
        quad[${i}] = bytes${i}.x | bytes${i}.y | bytes${i}.z | bytes${i}.w;
#endfor
    }
#elif left_as_vectors
    let at = left_offset(row, k);
    if at >= 0 {
        quad = Quad(read_left(at >> 2u));
    }
#else
#for i in range(4)
    let at${i} = left_offset(row, k + ${i});
    if at${i} >= 0 {
        quad[${i}] = ${element}(read_left(at${i}));
    }
#endfor
#endif
    return quad;
}
#endif
