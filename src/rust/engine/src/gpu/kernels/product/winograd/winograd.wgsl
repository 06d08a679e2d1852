// What Winograd's two transforms share. An invocation takes one channel of one tile, whose 36 values lie one in
// each matrix of its group. Neighbouring invocations take neighbouring channels.

#include "bindings"

const A = ${points[0]};
const B = ${points[1]};

// The point that every output of a tile depends on. NaN there marks a tile with an outlier.
const CENTRAL_POINT = 7;

fn pixel(start: i32, y: i32, x: i32) -> f32 {
    let is_inside = u32(y) < u32(p.input0) && u32(x) < u32(p.input1);
    return select(0.0, read_left(select(0, start + y * p.pixel_stride0 + x * p.pixel_stride1, is_inside)), is_inside);
}

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let position = group_index(id) * 128 + i32(id.thread);
    let tile = quotient(position, ${per_pixel});
    if tile >= p.tiles {
        return;
    }
    let channel = position - tile * ${per_pixel};
    let own_group = quotient(channel, ${per_group});
    let band = quotient(tile, p.across);
    let image = quotient(band, p.down);
    let first = (own_group * 36 * p.tiles + tile - own_group) * ${per_group} + channel;
    transform(image, 4 * (band - image * p.down), 4 * (tile - band * p.across), channel, first, p.tiles * ${per_group});
}
