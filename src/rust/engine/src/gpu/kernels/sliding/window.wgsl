// An output pixel's window in `left`: where its first tap is, which may be in the padding.

struct Row {
    at: i32,
#for axis in window
    first${axis.index}: i32,
#endfor
}

fn window_of(pixel: i32, channel: i32) -> Row {
    var rest = pixel;
    var row: Row;
    row.at = p.left_base + channel;
#for axis in window | reverse
#set i = axis.index
    let outer${i} = quotient(rest, p.output${i});
    row.first${i} = (rest - outer${i} * p.output${i}) * ${axis.stride} - p.before${i};
    row.at += row.first${i} * p.pixel_stride${i};
    rest = outer${i};
#endfor
    row.at += rest * p.image_stride;
    return row;
}

// The offset of a tap, counted row-major through the window, or -1 in the padding.
fn tap_offset(row: Row, tap: i32) -> i32 {
    var at = row.at;
    var is_inside = true;
#for axis in window
#set i = axis.index
#if loop.first
    let reach${i} = i32(u32(tap) / ${axis.later_taps}u) * ${axis.dilation};
#else
    let reach${i} = i32(u32(tap) / ${axis.later_taps}u % ${axis.taps}u) * ${axis.dilation};
#endif
    is_inside &= u32(row.first${i} + reach${i}) < u32(p.input${i});
    at += reach${i} * p.pixel_stride${i};
#endfor
    return select(-1, at, is_inside);
}
