// Moves a round's two tiles into shared memory, in two halves so that the loads are in flight during the sums.
// A kernel expands `begin` once, and then `post` and `fetch` in each round. The left tile comes first in a stage.

#set quads = tile.columns // 4
#set deep = tile.depth // 4
#set left_loads = (tile.rows * deep + tile.threads - 1) // tile.threads
#set right_loads = (tile.depth * quads + tile.threads - 1) // tile.threads

#macro begin()
    let left_quad = i32(id.thread % ${deep}u);
    let left_first = i32(id.thread / ${deep}u);
#for i in range(left_loads)
    let row${i} = left_row(job, left_first + ${i * tile.threads // deep});
    var next_left${i} = load_left(row${i}, job.start + 4 * left_quad);
#endfor
    let right_quad = i32(id.thread % ${quads}u);
    let right_first = i32(id.thread / ${quads}u) % ${tile.depth};
    let columns = right_columns(job, 4 * right_quad);
#for i in range(right_loads)
    var next_right${i} = load_right(columns, job.start + right_first + ${i * tile.threads // quads});
#endfor
#endmacro

#macro post()
        if ${(tile.rows * deep >= tile.threads) | lower} || left_first < ${tile.rows} {
#for i in range(left_loads)
            tiles[stage + (left_first + ${i * tile.threads // deep}) * PITCH + left_quad] = next_left${i};
#endfor
        }
        if ${(tile.depth * quads >= tile.threads) | lower} || id.thread < ${tile.depth * quads}u {
#for i in range(right_loads)
            tiles[stage + RIGHT + (right_first + ${i * tile.threads // quads}) * RIGHT_PITCH + right_quad] = next_right${i};
#endfor
        }
#endmacro

#macro fetch()
        let next = k + ${tile.depth};
        if next < job.end {
#for i in range(left_loads)
            next_left${i} = load_left(row${i}, next + 4 * left_quad);
#endfor
#for i in range(right_loads)
            next_right${i} = load_right(columns, next + right_first + ${i * tile.threads // quads});
#endfor
        }
#endmacro
