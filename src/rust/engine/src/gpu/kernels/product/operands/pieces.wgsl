// Moves a product's operands into shared memory as f16, a piece at a time. `fetch_` only loads a piece, and `post_`
// converts and stores it. A left piece is eight depths of a row. A right one is eight columns at `piece_depths` depths.

#if left_in_octets and not window and panel and k % tile.depth == 0
alias LeftPiece = vec4<u32>;

fn fetch_left(row: Row, k: i32) -> LeftPiece {
    return left[(row + k) >> 3u];
}

fn post_left(at: i32, piece: LeftPiece) {
    put(at, piece);
}
#elif left_in_octets
struct LeftPiece {
    word: vec4<u32>,
    is_inside: bool,
}

// The load is made even for padding, from the first element, so that no branch holds it back.
fn fetch_left(row: Row, k: i32) -> LeftPiece {
    let at = left_offset(row, k);
    return LeftPiece(left[max(at, 0) >> 3u], at >= 0);
}

fn post_left(at: i32, piece: LeftPiece) {
    put(at, select(vec4(0u), piece.word, piece.is_inside));
}
#else
alias LeftPiece = array<vec4<f32>, 2>;

fn fetch_left(row: Row, k: i32) -> LeftPiece {
    return LeftPiece(load_left(row, k), load_left(row, k + 4));
}

fn post_left(at: i32, piece: LeftPiece) {
#if not left_is_narrow
    check_range(piece[0]);
    check_range(piece[1]);
#endif
    put(at, vec4(in_f16(piece[0]), in_f16(piece[1])));
}
#endif

// A word for each depth.
alias Words = array<vec4<u32>, ${piece_depths}>;

#if form == "halves"
alias Source = Octet;
alias RightPiece = Words;

fn source_of(job: Job, column: i32) -> Source {
    return octet_of(job, column);
}

fn fetch_right(source: Source, k: i32) -> RightPiece {
    return Words(
#for step in range(piece_depths)
        load_word(source, k + ${step}),
#endfor
    );
}

fn words_of(piece: RightPiece) -> Words {
    return piece;
}
#elif form == "codes"
alias Source = Octet;

struct RightPiece {
    packed: Packed,
    scalings: array<Scaling, 2>,
}

fn source_of(job: Job, column: i32) -> Source {
    return octet_of(job, column);
}

fn fetch_right(source: Source, k: i32) -> RightPiece {
    return RightPiece(load_packed(source, k), load_scalings(source, k));
}

fn words_of(piece: RightPiece) -> Words {
    let codes = unpack(piece.packed);
#for side in range(2)
    let scale${side} = scale_of(piece.scalings[${side}]);
    let offset${side} = RAISED + zero_of(piece.scalings[${side}]);
    // No weight is further from zero than this.
    check_range(scale${side} * max(abs(offset${side} - RAISED), abs(2.0 * RAISED - offset${side})));
#endfor
    return Words(
#for step in range(4)
        vec4(in_f16((codes[${step}] - offset0) * scale0), in_f16((codes[${4 + step}] - offset1) * scale1)),
#endfor
    );
}
#else
alias Source = array<Columns, 2>;
alias RightPiece = Words;

fn source_of(job: Job, column: i32) -> Source {
    return Source(right_columns(job, column), right_columns(job, column + 4));
}

fn fetch_quad(columns: Columns, k: i32) -> vec2<u32> {
    let quad = load_right(columns, k);
    check_range(quad);
    return in_f16(quad);
}

fn fetch_right(source: Source, k: i32) -> RightPiece {
    return Words(
#for step in range(piece_depths)
        vec4(fetch_quad(source[0], k + ${step}), fetch_quad(source[1], k + ${step})),
#endfor
    );
}

fn words_of(piece: RightPiece) -> Words {
    return piece;
}
#endif

// The row of a tile that a run of `len` neighbouring invocations takes. Two runs of four are stored at once, and with
// an odd pitch they miss each other's banks if they are four rows apart.
fn row_of_run(run: u32, len: u32) -> i32 {
    return i32(select(run, (run & ~7u) | ((run & 1u) << 2u) | ((run >> 1u) & 3u), len == 4u));
}

// Where a piece starts in its tile.
struct Spot {
    // A left row, or the number of eight right columns.
    line: i32,
    depth: i32,
}

fn left_spot(piece: u32) -> Spot {
    const LEN = ${tile.depth // 8}u;
    return Spot(row_of_run(piece / LEN, LEN), 8 * i32(piece % LEN));
}

#if transposes
fn right_spot(piece: u32) -> Spot {
    const LEN = ${tile.depth // 4}u;
    return Spot(i32(piece / LEN), 4 * i32(piece % LEN));
}

// Where four columns lie among the others, and the reverse. The halves of every other octet change places, so that
// neighbouring invocations store to different banks.
fn place_of(quad: i32) -> i32 {
    return quad ^ ((quad >> 1u) & 1);
}

fn post_right(start: i32, spot: Spot, piece: RightPiece) {
    let rows = words_of(piece);
#for pair in range(4)
    let upper${pair} = vec2(rows[0][${pair}], rows[2][${pair}]);
    let lower${pair} = vec2(rows[1][${pair}], rows[3][${pair}]);
    let column${pair} = 4 * place_of(2 * spot.line + ${pair // 2}) + ${2 * (pair % 2)};
    let at${pair} = 2 * (start + column${pair} * RIGHT_PITCH) + (spot.depth >> 2u);
    words[at${pair}] = bitcast<vec2<f32>>((upper${pair} & vec2(0xffffu)) | (lower${pair} << vec2(16u)));
    words[at${pair} + 2 * RIGHT_PITCH] = bitcast<vec2<f32>>((upper${pair} >> vec2(16u)) | (lower${pair} & vec2(0xffff0000u)));
#endfor
}
#else
fn right_spot(piece: u32) -> Spot {
    const LEN = ${tile.columns // 8}u;
#if piece_depths == 1
    return Spot(i32(piece % LEN), row_of_run(piece / LEN, LEN));
#else
    return Spot(i32(piece % LEN), ${piece_depths} * i32(piece / LEN));
#endif
}

fn place_of(quad: i32) -> i32 {
    return quad;
}

fn post_right(start: i32, spot: Spot, piece: RightPiece) {
    let rows = words_of(piece);
#for step in range(piece_depths)
    put(start + (spot.depth + ${step}) * RIGHT_PITCH + spot.line, rows[${step}]);
#endfor
}
#endif
