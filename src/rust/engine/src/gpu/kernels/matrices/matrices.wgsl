// Fragments of 16 x 16, each made of the cooperative matrices that the device has. `spirv.rs` gives the types their
// true sizes. Operands lie in shared memory as vec4<f16> along the depth, which every vendor loads fastest, and sums
// as vec4<f32> along their rows. `start` and `pitch` count those vectors, and must be even for operands.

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

#macro load_left(name, memory, start, pitch)
#for i in downs
#for k in depths
    let ${name}_${i}_${k} = coopLoadT<coop_mat16x16<f16, A>>(&${memory}[${start} + ${i * pitch + k // 4}], ${pitch}u);
#endfor
#endfor
#endmacro

#macro load_right(name, memory, start, pitch)
#for j in acrosses
#for k in depths
    let ${name}_${j}_${k} = coopLoad<coop_mat16x16<f16, B>>(&${memory}[${start} + ${j * pitch + k // 4}], ${pitch}u);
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

#macro store_sums(name, memory, start, pitch)
#for i in downs
#for j in acrosses
    coopStoreT(${name}_${i}_${j}, &${memory}[${start} + ${i * pitch + j // 4}], ${pitch}u);
#endfor
#endfor
#endmacro

#macro load_sums(name, memory, start, pitch)
#for i in downs
#for j in acrosses
    ${name}_${i}_${j} = coopLoadT<coop_mat16x16<f32, C>>(&${memory}[${start} + ${i * pitch + j // 4}], ${pitch}u);
#endfor
#endfor
#endmacro
