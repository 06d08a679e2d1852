// A product's narrow weights, loaded 16 bytes at a time. An octet is eight neighbouring columns, and a load takes four
// depths of one. Loading and unpacking are apart, so that a kernel can work on other data between them.

#set has_codes = form == "codes"
#set packed_rows = (k + 3) // 4 if has_codes else k
#set row_words = bits // 4 if has_codes else 1
#set words = row_words if has_codes else 4
#set pitch = row_words * panel // 8

struct Octet {
    // Its first word.
    start: i32,
    // The numbers of its two sets of four columns.
    quads: vec2<i32>,
}

alias Packed = array<vec4<u32>, ${words}>;
// The first four columns at each depth, and then the other four.
alias Unpacked = array<vec4<f32>, 8>;

fn octet_of(job: Job, column: i32) -> Octet {
    let within = min(job.column + column, ${(n - 1) // 8 * 8});
    let panel = quotient(within, ${panel});
    let panel_start = (job.batch * ${(n + panel - 1) // panel} + panel) * ${packed_rows * pitch};
    let quads = min((within >> 2u) + vec2(0, 1), vec2(${(n - 1) // 4}));
    return Octet(panel_start + ((within - panel * ${panel}) >> 3u) * ${row_words}, quads);
}

#if has_codes
#include "scales"

// Past the depth it gives the last codes again, which meet zeros on the left.
fn load_packed(octet: Octet, k: i32) -> Packed {
    let at = octet.start + min(k >> 2u, ${packed_rows - 1}) * ${pitch};
    return Packed(
#for word in range(words)
        right[at + ${word}],
#endfor
    );
}

fn load_scalings(octet: Octet, k: i32) -> array<Scaling, 2> {
    return array(load_scaling(octet.quads.x, min(k, ${k - 1})), load_scaling(octet.quads.y, min(k, ${k - 1})));
}

// GPUs convert integers to floats slowly. So two codes at a time become the top of the fractions of two f16, whose
// exponent makes each the code plus `RAISED`.
const RAISED = ${2 ** bits}.0;

fn two_codes(word: u32, shift: u32) -> vec2<f32> {
    const TOP = ${10 - bits}u;
    let moved = select(word >> (max(shift, TOP) - TOP), word << (TOP - min(shift, TOP)), shift < TOP);
    return unpack2x16float((moved & ${(2 ** bits - 1) * 2 ** (10 - bits) * 65537}u) | ${(15 + bits) * 1024 * 65537}u);
}

// Each is a code plus `RAISED`.
fn unpack(packed: Packed) -> Unpacked {
    var all: Unpacked;
#if bits == 4
#for word in range(4)
#for column in range(4)
    let depths${word}_${column} = two_codes(packed[0][${word}], ${4 * column}u);
#endfor
#for step in range(2)
    all[${2 * word + step}] = vec4(
#for column in range(4)
        depths${word}_${column}[${step}],
#endfor
    );
#endfor
#endfor
#else
#for word in range(8)
    let even${word} = two_codes(packed[${word // 4}][${word % 4}], 0u);
    let odd${word} = two_codes(packed[${word // 4}][${word % 4}], 8u);
    all[${word}] = vec4(even${word}.x, odd${word}.x, even${word}.y, odd${word}.y);
#endfor
#endif
    return all;
}
#else
// Past the depth it gives the last weights again, which meet zeros on the left.
fn load_word(octet: Octet, k: i32) -> vec4<u32> {
#if k % (tile.depth if matrix is defined else tile.slice_depth) == 0
    return right[octet.start + k * ${pitch}];
#else
    return right[octet.start + min(k, ${k - 1}) * ${pitch}];
#endif
}

fn load_packed(octet: Octet, k: i32) -> Packed {
    return Packed(load_word(octet, k), load_word(octet, k + 1), load_word(octet, k + 2), load_word(octet, k + 3));
}

fn four_weights(words: vec2<u32>) -> vec4<f32> {
#if form == "bfloats"
    return bitcast<vec4<f32>>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
#else
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
#endif
}

fn unpack(packed: Packed) -> Unpacked {
    return Unpacked(
#for pair in ["xy", "zw"]
#for step in range(4)
        four_weights(packed[${step}].${pair}),
#endfor
#endfor
    );
}
#endif
