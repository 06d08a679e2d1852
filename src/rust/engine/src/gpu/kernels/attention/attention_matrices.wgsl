// Attention with an online softmax on cooperative matrices, of f16 with float32 scores and sums.
// A workgroup takes 64 queries, and 32 keys a round while the next are loaded. Each subgroup keeps the sums of 16
// queries as fragments. Those are rescaled through shared memory, so only when a greatest score has risen by `SLACK`.

#include "scores"
#import "matrices" as fragments
#set threads = subgroups * subgroup_size
#set depths = range((deep + 3) // 4)
#set widths = range((quads + 3) // 4)
#set key_quads = 4 * depths | length
#set value_quads = 4 * widths | length
#set key_pitch = key_quads + 2
#set key_passes = range(0, 32 * key_quads, threads)
#set value_passes = range(0, 8 * value_quads, threads)
#set sharers = threads // 64
#set own_quads = range(8 // sharers)

// A weight is then e^5 at most, which f16 holds well.
const SLACK = 5.0;

// A round's keys, and from `VALUES` its values as rows of 32 keys. The weights replace the keys, in rows like those.
const VALUES = ${values_start};
// At 0, they go on into registers before the first round.
const QUERIES = ${queries_start};
var<workgroup> tiles: array<vec4<f16>, ${tile_quads}>;
// For each query, 32 scores or 32 of its sums, and a spare vector that puts rows in different banks.
var<workgroup> posted: array<vec4<f32>, 64 * 9>;
// The first key of the latest round that must rescale the sums.
var<workgroup> rescaling: atomic<i32>;

// Four features, as words so that they wait in two registers. Those past the head's size are zeros.
#for side in sides
#set size = quads if loop.last else deep
fn fetch_${side.name}(start: i32, token: i32, quad: i32) -> vec2<u32> {
    let features = load_${side.name}(start, token, min(quad, ${size - 1}));
#if not side.is_narrow
    check_range(features);
#endif
    let words = bitcast<vec2<u32>>(vec4<f16>(features));
    return ${"words" if size % 4 == 0 else "select(vec2(0u), words, quad < " ~ size ~ ")"};
}
#endfor

fn in_f16(words: vec2<u32>) -> vec4<f16> {
    return bitcast<vec4<f16>>(words);
}

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let bands = quotient(p.m + 63, 64);
    let batch = quotient(group_index(id), bands);
    if batch >= p.batches {
        return;
    }
    let first = (group_index(id) - batch * bands) * 64;
    // Neighbours in a subgroup share a query's softmax.
    let thread = i32(id.subgroup * id.subgroup_size + id.in_subgroup);
    let row = thread / ${sharers};
    let first_quad = thread % ${sharers} * ${own_quads | length};
    let has_sums = id.subgroup < 4u;
    let first_row = 16 * i32(id.subgroup % 4u);
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    let band_span = span_of(batch, first, 64);
    let span = span_of(batch, first + row, 1);
    let marks = marks_of(batch, first + row);

    for (var at = thread; at < ${64 * key_quads}; at += ${threads}) {
        let quad = at % ${key_quads};
        let query = at / ${key_quads};
        tiles[QUERIES + query * ${key_pitch} + quad] = in_f16(fetch_query(query_batches(batch), first + query, quad));
    }
    atomicStore(&rescaling, -1);
    workgroupBarrier();
    let own_queries = QUERIES + first_row * ${key_pitch};
#for d in depths if queries_start == 0
    ${fragments.load_left("q" ~ d, "tiles", "own_queries + " ~ 4 * d, key_pitch)}
#endfor
#for j in widths
    ${fragments.declare_sums("sum" ~ j)}
#endfor
    var top = LOWEST;
    var total = 0.0;

#for pass in key_passes
    var keys${pass} = vec2(0u);
#endfor
#for pass in value_passes
    var values${pass} = array<vec2<u32>, 4>();
#endfor
    // No key past the band's span is read, since it may hold anything.
#macro fetch(start)
    if ${start} < band_span.y {
#for pass in key_passes
        let token${pass} = min(${start} + (thread + ${pass}) / ${key_quads}, band_span.y - 1);
        keys${pass} = fetch_key(key_start, token${pass}, (thread + ${pass}) % ${key_quads});
#endfor
#for pass in value_passes
#for step in range(4)
        let token${pass}_${step} = min(${start} + 4 * (thread % 8) + ${step}, band_span.y - 1);
        values${pass}[${step}] = fetch_value(value_start, token${pass}_${step}, (thread + ${pass}) / 8);
#endfor
#endfor
    }
#endmacro

    // Calls its body with `at` and `quad` for the invocation's own vectors of the sums, 32 columns at a time.
#macro for_own_sums(is_changed)
#for pair in widths | batch(2)
    if has_sums {
#for j in pair
        ${fragments.store_sums("sum" ~ j, "posted", "9 * first_row + " ~ j % 2 * 4, 9)}
#endfor
    }
    workgroupBarrier();
    for (var own = first_quad; own < first_quad + ${own_quads | length}; own++) {
        let at = 9 * row + own;
        let quad = ${4 * pair[0]} + own;
        ${caller()}
    }
    workgroupBarrier();
#if is_changed
    if has_sums {
#for j in pair
        ${fragments.load_sums("sum" ~ j, "posted", "9 * first_row + " ~ j % 2 * 4, 9)}
#endfor
    }
    workgroupBarrier();
#endif
#endfor
#endmacro

    ${fetch("band_span.x")}
    for (var start = band_span.x; start < band_span.y; start += 32) {
        workgroupBarrier();
#for pass in key_passes
        if thread + ${pass} < ${32 * key_quads} {
            tiles[(thread + ${pass}) / ${key_quads} * ${key_pitch} + (thread + ${pass}) % ${key_quads}] = in_f16(keys${pass});
        }
#endfor
        let is_inside = start + 4 * (thread % 8) + vec4(0, 1, 2, 3) < vec4(band_span.y);
#for pass in value_passes
        if thread + ${pass} < ${8 * value_quads} {
#for feature in range(4)
            let turned${feature} = vec4({% for step in range(4) %}in_f16(values${pass}[${step}])[${feature}], {% endfor %});
            tiles[VALUES + 10 * ((thread + ${pass}) / 8 * 4 + ${feature}) + thread % 8] = select(vec4<f16>(), turned${feature}, is_inside);
#endfor
        }
#endfor
        workgroupBarrier();
        ${fetch("start + 32")}

        if has_sums {
            ${fragments.declare_sums("products0")}
            ${fragments.declare_sums("products1")}
#for d in depths
#if queries_start > 0
            ${fragments.load_left("q" ~ d, "tiles", "own_queries + " ~ 4 * d, key_pitch)}
#endif
#for j in range(2)
            ${fragments.load_right("k" ~ j ~ d, "tiles", 16 * j * key_pitch + 4 * d, key_pitch)}
            ${fragments.multiply_add("products" ~ j, "q" ~ d, "k" ~ j ~ d)}
#endfor
#endfor
#for j in range(2)
            ${fragments.store_sums("products" ~ j, "posted", "9 * first_row + " ~ 4 * j, 9)}
#endfor
        }
        workgroupBarrier();

        var best = LOWEST;
#for j in own_quads
        let own${j} = start + 4 * (first_quad + ${j}) + vec4(0, 1, 2, 3);
        let is_seen${j} = (own${j} >= vec4(span.x)) & (own${j} < vec4(span.y));
        let raw${j} = posted[9 * row + first_quad + ${j}];
        let scored${j} = vec4({% for i in range(4) %}score(raw${j}[${i}], marks, own${j}[${i}]), {% endfor %});
        let scores${j} = select(vec4(LOWEST), scored${j}, is_seen${j});
        best = max(best, max(max(scores${j}.x, scores${j}.y), max(scores${j}.z, scores${j}.w)));
#endfor
#for other in [1, 2] if other < sharers
        best = max(best, subgroupShuffleXor(best, ${other}u));
#endfor
        var fade = 1.0;
        if best > top + SLACK {
            fade = exp(top - best);
            top = best;
            total *= fade;
            atomicStore(&rescaling, start);
        }
#for j in own_quads
        let weights${j} = vec4<f16>(select(vec4(0.0), exp(scores${j} - top), is_seen${j}));
        total += dot(vec4<f32>(weights${j}), vec4(1.0));
        tiles[10 * row + first_quad + ${j}] = weights${j};
#endfor
        workgroupBarrier();

        if start > band_span.x && atomicLoad(&rescaling) == start {
#call for_own_sums(true)
            posted[at] *= fade;
#endcall
        }
        if has_sums {
#for half in range(2)
            ${fragments.load_left("w" ~ half, "tiles", "10 * first_row + " ~ 4 * half, 10)}
#for j in widths
            ${fragments.load_right("v" ~ half ~ j, "tiles", "VALUES + " ~ (160 * j + 4 * half), 10)}
            ${fragments.multiply_add("sum" ~ j, "w" ~ half, "v" ~ half ~ j)}
#endfor
#endfor
        }
    }

#for other in [1, 2] if other < sharers
    total += subgroupShuffleXor(total, ${other}u);
#endfor
#call for_own_sums(false)
    if first + row < p.m && quad < ${quads} {
        finish_query(batch * p.m + first + row, quad, posted[at], total);
    }
#endcall
}
