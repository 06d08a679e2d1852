// Pooling and depthwise convolution.
// An invocation takes one pixel's window, for four neighbouring channels where it can, and else one.
// Windows of up to 25 taps are unrolled, so that all their loads are in flight together.

#include "bindings"
#include "epilogue"
#include "window"
#include "each"
#set taps = window[0].taps * window[0].later_taps

fn combine(a: ${type}, b: ${type}) -> ${type} {
    return ${combine};
}

fn add_tap(total: Results, row: Row, column: i32, tap: i32) -> Results {
    // The load is made even for padding, from the first element, so that no branch holds it back.
    let found = tap_offset(row, tap);
    let at = max(found, 0);
#if width == 1
    let x = read_left(at);
#elif left_as_vectors
    let x = read_left(at >> 2u);
#else
    let x = vec4(read_left(at), read_left(at + 1), read_left(at + 2), read_left(at + 3));
#endif
#if is_weighted
    let next = total + x * weights[(tap * ((p.columns + 3) & -4) + column) >> ${"2u" if width == 4 else "0u"}];
#elif width == 1
    let next = combine(total, x);
#else
    let next = vec4(combine(total.x, x.x), combine(total.y, x.y), combine(total.z, x.z), combine(total.w, x.w));
#endif
    return select(total, next, found >= 0);
}

fn element(places: Places, pixel: i32, column: i32) {
    let row = window_of(pixel, column);
    var total = Results(${identity});
#if taps <= 25
#for tap in range(taps)
    total = add_tap(total, row, column, ${tap});
#endfor
#else
#set line = window[-1].taps if window[-1].taps <= 16 else 1
    for (var tap = 0; tap < ${taps}; tap += ${line}) {
#for point in range(line)
        total = add_tap(total, row, column, tap + ${point});
#endfor
    }
#endif
    finish(places, column, total);
}
