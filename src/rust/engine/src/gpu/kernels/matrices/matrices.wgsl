// Fragments of 16 x 16, each made of the cooperative matrices that the device has. `spirv` gives the types their true
// sizes. They lie in the memory of `words.wgsl`. `pitch` counts words, and so do `start`, which is a variable's name, and
// `offset`, which is a number.

#set downs = range(0, 16, matrix.rows)
#set acrosses = range(0, 16, matrix.columns)
#set depths = range(0, 16, matrix.depth)

#macro declare_sums(name)
#for i in downs
#for j in acrosses
    var ${name}_${i}_${j} = coop_mat16x16<f32, C>();
#endfor
#endfor
#endmacro

#macro load_left(name, start, offset, pitch)
#for i in downs
#for k in depths
    let ${name}_${i}_${k} = coopLoadT<coop_mat16x16<f16, A>>(&words[PARTS * (${start} + ${offset + i * pitch + k // 8})], PARTS * ${pitch}u);
#endfor
#endfor
#endmacro

// From rows that each hold one column's depth.
#macro load_right(name, start, offset, pitch)
#for j in acrosses
#for k in depths
    let ${name}_${j}_${k} = coopLoad<coop_mat16x16<f16, B>>(&words[PARTS * (${start} + ${offset + j * pitch + k // 8})], PARTS * ${pitch}u);
#endfor
#endfor
#endmacro

// From rows that each hold the columns at one depth.
#macro load_right_rows(name, start, offset, pitch)
#for j in acrosses
#for k in depths
    let ${name}_${j}_${k} = coopLoadT<coop_mat16x16<f16, B>>(&words[PARTS * (${start} + ${offset + k * pitch + j // 8})], PARTS * ${pitch}u);
#endfor
#endfor
#endmacro

#macro multiply_add(sums, left, right)
#for k in depths
#for i in downs
#for j in acrosses
    ${sums}_${i}_${j} = coopMultiplyAdd(${left}_${i}_${k}, ${right}_${j}_${k}, ${sums}_${i}_${j});
#endfor
#endfor
#endfor
#endmacro

#macro store_sums(name, start, offset, pitch)
#for i in downs
#for j in acrosses
    coopStoreT(${name}_${i}_${j}, &words[PARTS * (${start} + ${offset + i * pitch + j // 4})], PARTS * ${pitch}u);
#endfor
#endfor
#endmacro

#macro load_sums(name, start, offset, pitch)
#for i in downs
#for j in acrosses
    ${name}_${i}_${j} = coopLoadT<coop_mat16x16<f32, C>>(&words[PARTS * (${start} + ${offset + i * pitch + j // 4})], PARTS * ${pitch}u);
#endfor
#endfor
#endmacro
