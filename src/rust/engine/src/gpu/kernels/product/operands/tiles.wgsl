// Moves a product's operands into shared memory as f16, where both lie along the depth. A piece is eight depths of a
// left row, or four depths of eight right columns. `fetch_` only loads one, and `post_` converts and stores it.

// The two spare vectors after each row keep it on 16 bytes, and put neighbouring rows in different banks.
const PITCH = ${tile.depth // 4 + 2};
const RIGHT = ${tile.rows} * PITCH;
var<workgroup> tiles: array<vec4<f16>, RIGHT + ${tile.columns} * PITCH>;

#if left_in_octets
struct LeftPiece {
    words: vec4<u32>,
    is_inside: bool,
}

// The load is made even for padding, from the first element, so that no branch holds it back.
fn fetch_left(row: Row, k: i32) -> LeftPiece {
    let at = left_offset(row, k);
    return LeftPiece(left[max(at, 0) >> 3u], at >= 0);
}

fn post_left(at: i32, piece: LeftPiece) {
    let words = select(vec4(0u), piece.words, piece.is_inside);
    tiles[at] = bitcast<vec4<f16>>(words.xy);
    tiles[at + 1] = bitcast<vec4<f16>>(words.zw);
}
#else
#set held = "vec4<f16>" if left_is_narrow else "vec4<f32>"
alias LeftPiece = array<${held}, 2>;

fn fetch_left(row: Row, k: i32) -> LeftPiece {
    return LeftPiece(${held}(load_left(row, k)), ${held}(load_left(row, k + 4)));
}

fn post_left(at: i32, piece: LeftPiece) {
#for i in range(2)
#if not left_is_narrow
    check_range(piece[${i}]);
#endif
    tiles[at + ${i}] = vec4<f16>(piece[${i}]);
#endfor
}
#endif

// Four columns at four depths.
alias Square = array<vec4<f16>, 4>;
alias Squares = array<Square, 2>;

#if form == "halves"
alias Source = Octet;
alias RightPiece = Packed;

fn source_of(job: Job, column: i32) -> Source {
    return octet_of(job, column);
}

fn fetch_right(source: Source, k: i32) -> RightPiece {
    return load_packed(source, k);
}

fn squares_of(piece: RightPiece) -> Squares {
    return Squares(
#for pair in ["xy", "zw"]
        Square({% for step in range(4) %}bitcast<vec4<f16>>(piece[${step}].${pair}), {% endfor %}),
#endfor
    );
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

fn squares_of(piece: RightPiece) -> Squares {
    let codes = unpack(piece.packed);
#for side in range(2)
    let scale${side} = scale_of(piece.scalings[${side}]);
    let offset${side} = RAISED + zero_of(piece.scalings[${side}]);
    // No weight is further from zero than this.
    check_range(scale${side} * max(abs(offset${side} - RAISED), abs(2.0 * RAISED - offset${side})));
#endfor
    return Squares(
#for side in range(2)
        Square({% for step in range(4) %}vec4<f16>((codes[${4 * side + step}] - offset${side}) * scale${side}), {% endfor %}),
#endfor
    );
}
#else
alias Source = array<Columns, 2>;
alias RightPiece = Squares;

fn source_of(job: Job, column: i32) -> Source {
    return Source(right_columns(job, column), right_columns(job, column + 4));
}

fn fetch_quad(columns: Columns, k: i32) -> vec4<f16> {
    let quad = load_right(columns, k);
    check_range(quad);
    return vec4<f16>(quad);
}

fn fetch_right(source: Source, k: i32) -> RightPiece {
    return RightPiece(
#for side in range(2)
        Square({% for step in range(4) %}fetch_quad(source[${side}], k + ${step}), {% endfor %}),
#endfor
    );
}

fn squares_of(piece: RightPiece) -> Squares {
    return piece;
}
#endif

// Where four columns lie among the others, and the reverse. The halves of every other octet change places, so that
// neighbouring invocations store to different banks.
fn place_of(quad: i32) -> i32 {
    return quad ^ ((quad >> 1u) & 1);
}

fn post_right(octet: i32, depth_quad: i32, piece: RightPiece) {
    let squares = squares_of(piece);
#for side in range(2)
    let first${side} = RIGHT + 4 * place_of(2 * octet + ${side}) * PITCH + depth_quad;
#for column in range(4)
    tiles[first${side} + ${column} * PITCH] = vec4({% for step in range(4) %}squares[${side}][${step}][${column}], {% endfor %});
#endfor
#endfor
}
