// The end of `main` for a kernel whose invocations hold `sum{i}_{j}`: the slices' sums are added up and stored.

#if tile.slices > 1
#for i in range(tile.thread_rows)
#for j in range(tile.thread_quads)
    tiles[(slice * ${tile.rows} + y + ${i * down}) * ${quads} + x + ${j * across}] = bitcast<Quad>(sum${i}_${j});
#endfor
#endfor
    workgroupBarrier();
    for (var at = id.thread; at < ${tile.rows * quads}u; at += ${tile.threads}u) {
        let row = i32(at / ${quads}u);
        var total = bitcast<Sums>(tiles[at]);
#for other in range(1, tile.slices)
        total += bitcast<Sums>(tiles[at + ${other * tile.rows * quads}u]);
#endfor
#if is_normed is defined
        var squares = 0.0;
        for (var other = 0; other < ${tile.slices}; other++) {
            squares += posted_squares[other * ${tile.rows} + row];
        }
        total *= inverse_spread(squares);
#endif
        if job.row + row < p.m {
            store(job, destination(job, row), 4 * i32(at % ${quads}u), total);
        }
    }
#elif is_software
    // The stores are a loop, so that the formula is compiled once and not for each sum.
    var sums = array(
#for i in range(tile.thread_rows)
#for j in range(tile.thread_quads)
        sum${i}_${j},
#endfor
#endfor
    );
    for (var i = 0; i < ${tile.thread_rows}; i++) {
        if job.row + y + i * ${down} < p.m {
            let row = destination(job, y + i * ${down});
            for (var j = 0; j < ${tile.thread_quads}; j++) {
                store(job, row, 4 * (x + j * ${across}), sums[i * ${tile.thread_quads} + j]);
            }
        }
    }
#else
#for i in range(tile.thread_rows)
    if job.row + y + ${i * down} < p.m {
        let row = destination(job, y + ${i * down});
#for j in range(tile.thread_quads)
        store(job, row, 4 * (x + ${j * across}), sum${i}_${j});
#endfor
    }
#endfor
#endif
