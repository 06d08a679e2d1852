// Attention with an online softmax on cooperative matrices, of f16 with float32 scores and sums.
// A workgroup takes 64 queries, and `round` keys at a time while the next are loaded. Each subgroup keeps 16 queries and
// their sums as fragments, and has memory of its own for their softmax. It rescales only when a score has risen by `SLACK`.

#include "scores"
#include "words"
#import "matrices" as fragments
#set threads = subgroups * subgroup_size
#set depths = range((deep + 3) // 4)
#set widths = range((quads + 3) // 4)
#set key_words = 2 * depths | length
#set value_words = 2 * widths | length
#set key_passes = range(0, round * key_words, threads)
#set value_passes = range(0, round * value_words, threads)
#set score_pitch = round // 4 + 2
#set weight_pitch = round // 8 + 1
#set sharers = subgroup_size // 16
#set own_words = range(round // 8 // sharers)

// A weight is then e^5 at most, which f16 holds well.
const SLACK = 5.0;

// A round's keys, its values, and then what each subgroup has in turn: queries, scores, weights and sums.
const KEYS = 0;
const VALUES = ${round * (key_words + 1)};
const OWN = VALUES + ${round * (value_words + 1)};
const OWN_WORDS = ${own_len};
// From the start of that. At 0, they go on into registers before the first round.
const QUERIES = ${queries_start};

// Eight features. Those past the head's size are zeros.
#for side in sides
#set size = quads if loop.last else deep
fn fetch_${side.name}_quad(start: i32, token: i32, quad: i32) -> vec2<u32> {
#if side.is_narrow and side.as_vectors
    let features = bitcast<vec2<u32>>(${side.name}[(${side.name}_row(start, token) >> 2u) + min(quad, ${size - 1})]);
#else
    let wide = load_${side.name}(start, token, min(quad, ${size - 1}));
    check_range(wide);
    let features = in_f16(wide);
#endif
    return select(vec2(0u), features, ${(size % 4 == 0) | lower} || quad < ${size});
}

fn fetch_${side.name}(start: i32, token: i32, word: i32) -> vec4<u32> {
    return vec4(fetch_${side.name}_quad(start, token, 2 * word), fetch_${side.name}_quad(start, token, 2 * word + 1));
}
#endfor

// The invocations that share a query take its scores four at a time in turn, and its weights eight at a time. So the
// keys lie in the order that makes the first the same as the second.
fn row_of_key(key: u32) -> i32 {
    let word = key / 8u;
    let quad = (word / ${sharers}u * 2u + key / 4u % 2u) * ${sharers}u + word % ${sharers}u;
    return i32(4u * quad + key % 4u);
}

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let bands = quotient(p.m + 63, 64);
    let batch = quotient(group_index(id), bands);
    if batch >= p.batches {
        return;
    }
    let first = (group_index(id) - batch * bands) * 64;
    let thread = thread_of(id) % ${threads}u;
    let query = first + i32(thread / ${sharers}u);
    let sharer = i32(thread % ${sharers}u);
    let row = i32(thread / ${sharers}u % 16u);
    let own = OWN + i32(thread / ${subgroup_size}u) * OWN_WORDS;
    let own_fragments = OWN + i32(id.subgroup) * OWN_WORDS;
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    let band_span = span_of(batch, first, 64);
    let span = span_of(batch, query, 1);
    let marks = marks_of(batch, query);

#for pass in key_passes
    let key_token${pass} = (thread + ${pass}u) / ${key_words}u;
    let key_word${pass} = i32((thread + ${pass}u) % ${key_words}u);
    var keys${pass} = vec4(0u);
#endfor
#for pass in value_passes
    let value_token${pass} = i32((thread + ${pass}u) / ${value_words}u);
    let value_word${pass} = i32((thread + ${pass}u) % ${value_words}u);
    var values${pass} = vec4(0u);
#endfor
    // No key past the band's span is read, since it may hold anything.
#macro fetch(start)
    if ${start} < band_span.y {
#for pass in key_passes
        keys${pass} = fetch_key(key_start, min(${start} + i32(key_token${pass}), band_span.y - 1), key_word${pass});
#endfor
#for pass in value_passes
        values${pass} = fetch_value(value_start, min(${start} + value_token${pass}, band_span.y - 1), value_word${pass});
#endfor
    }
#endmacro

    // Calls its body with `at` and `quad` for the invocation's own vectors of the sums, `round` columns at a time.
#macro for_own_sums(is_changed)
#for stretch in widths | batch(round // 16)
    await_subgroup(id);
    if has_fragments(id) {
#for j in stretch
        ${fragments.store_sums("sum" ~ j, "own_fragments", 4 * loop.index0, score_pitch)}
#endfor
    }
    await_subgroup(id);
    for (var place = sharer; place < ${4 * stretch | length}; place += ${sharers}) {
        let at = own + row * ${score_pitch} + place;
        let quad = ${4 * stretch[0]} + place;
        ${caller()}
    }
#if is_changed
    await_subgroup(id);
    if has_fragments(id) {
#for j in stretch
        ${fragments.load_sums("sum" ~ j, "own_fragments", 4 * loop.index0, score_pitch)}
#endfor
    }
#endif
#endfor
#endmacro

    ${fetch("band_span.x")}
#for word in range(0, key_words, sharers)
    if ${word} + sharer < ${key_words} {
        put(own + QUERIES + row * ${key_words + 1} + ${word} + sharer, fetch_query(query_batches(batch), query, ${word} + sharer));
    }
#endfor
    await_subgroup(id);
    let own_queries = OWN + i32(id.subgroup % ${subgroups}u) * OWN_WORDS + QUERIES;
#for d in depths if queries_start == 0
    ${fragments.load_left("q" ~ d, "own_queries", 2 * d, key_words + 1)}
#endfor
#for j in widths
    ${fragments.declare_sums("sum" ~ j)}
#endfor
    var top = LOWEST;
    var total = 0.0;

    for (var start = band_span.x; start < band_span.y; start += ${round}) {
        workgroupBarrier();
#for pass in key_passes
        if key_token${pass} < ${round}u {
            put(KEYS + row_of_key(key_token${pass}) * ${key_words + 1} + key_word${pass}, keys${pass});
        }
#endfor
#for pass in value_passes
        if value_token${pass} < ${round} {
            let word = select(vec4(0u), values${pass}, start + value_token${pass} < band_span.y);
            put(VALUES + value_token${pass} * ${value_words + 1} + value_word${pass}, word);
        }
#endfor
        workgroupBarrier();
        let next = start + ${round};
        ${fetch("next")}

        if has_fragments(id) {
#for j in range(round // 16)
            ${fragments.declare_sums("products" ~ j)}
#endfor
#for d in depths
#if queries_start > 0
            ${fragments.load_left("q" ~ d, "own_queries", 2 * d, key_words + 1)}
#endif
#for j in range(round // 16)
            ${fragments.load_right("k" ~ j ~ d, "KEYS", 16 * j * (key_words + 1) + 2 * d, key_words + 1)}
            ${fragments.multiply_add("products" ~ j, "q" ~ d, "k" ~ j ~ d)}
#endfor
#endfor
#for j in range(round // 16)
            ${fragments.store_sums("products" ~ j, "own_fragments", 4 * j, score_pitch)}
#endfor
        }
        await_subgroup(id);

        var best = LOWEST;
#for j in range(2 * own_words | length)
        let own_keys${j} = start + 8 * sharer + ${j // 2 * 8 * sharers + j % 2 * 4} + vec4(0, 1, 2, 3);
        var scores${j} = four_scores(sums_at(own + row * ${score_pitch} + ${j * sharers} + sharer), marks, own_keys${j});
#endfor
        // Minus infinity gives a key that is not seen a weight of zero.
        if start < span.x || next > span.y {
#for j in range(2 * own_words | length)
            let is_seen${j} = (own_keys${j} >= vec4(span.x)) & (own_keys${j} < vec4(span.y));
            scores${j} = select(vec4(from_bits(0xff800000u)), scores${j}, is_seen${j});
#endfor
        }
#for j in range(2 * own_words | length)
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
        }
        let must_rescale = subgroupMin(fade) < 1.0;
        if start > band_span.x && (must_rescale || !has_whole_subgroups(id)) {
#call for_own_sums(true)
            put_sums(at, sums_at(at) * fade);
#endcall
        }
        await_subgroup(id);
#for j in own_words
        let early${j} = exp(scores${2 * j} - top);
        let late${j} = exp(scores${2 * j + 1} - top);
        total += dot(early${j} + late${j}, vec4(1.0));
        put(own + row * ${weight_pitch} + ${j * sharers} + sharer, vec4(in_f16(early${j}), in_f16(late${j})));
#endfor
        await_subgroup(id);

        if has_fragments(id) {
#for i in range(round // 16)
            ${fragments.load_left("w" ~ i, "own_fragments", 2 * i, weight_pitch)}
#for j in widths
            ${fragments.load_right_rows("v" ~ i ~ j, "VALUES", 16 * i * (value_words + 1) + 2 * j, value_words + 1)}
            ${fragments.multiply_add("sum" ~ j, "w" ~ i, "v" ~ i ~ j)}
#endfor
#endfor
        }
    }

#for other in [1, 2] if other < sharers
    total += subgroupShuffleXor(total, ${other}u);
#endfor
#call for_own_sums(false)
    if query < p.m && quad < ${quads} {
        finish_query(batch * p.m + query, quad, sums_at(at), total);
    }
#endcall
}
