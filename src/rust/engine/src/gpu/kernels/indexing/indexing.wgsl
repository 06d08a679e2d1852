// The offset that a gather's or a scatter's indices choose. One that is out of range counts as 0, and the
// first such is reported: the size of its axis, a spare word, and the index in two words.

fn indexed(places: Places, column: i32) -> i32 {
    var offset = 0;
#for type in indices
#set i = loop.index
    let index${i} = ${"i64" if type != "i32" else "i32"}(load_v${i}(places.v${i}, column)${".x" if width == 4 else ""});
    let bound${i} = ${"i64" if type != "i32" else "i32"}(p.bound${i});
    if index${i} >= -bound${i} && index${i} < bound${i} {
        offset += i32(select(index${i}, index${i} + bound${i}, index${i} < 0)) * p.step${i};
    } else if atomicCompareExchangeWeak(&status[0], 0, p.bound${i}).exchanged {
        atomicStore(&status[2], i32(index${i}));
        atomicStore(&status[3], i32(index${i} >> ${"32u" if type != "i32" else "31u"}));
    }
#endfor
    return offset;
}
