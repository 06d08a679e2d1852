// A recurrent cell. A workgroup takes `across` units of `band` rows, and splits the depth into `slices`.
// A persistent one has all the units, holds the states in shared memory, and takes `stretch` turns.
// Any other takes one phase of one turn, and reads the states from the output.

#include "bindings"
#include "math"

struct Place {
    turn: i32,
    group: i32,
    row: i32,
    unit: i32,
    // The row's place in its band.
    seat: i32,
}

#if is_persistent
var<workgroup> held: array<f32, ${states * band * units}>;
#endif
#if slices > 1
var<workgroup> partial: array<vec4<f32>, ${band * slices * across}>;
#endif

fn output_at(at: Place, turn: i32, which: i32) -> i32 {
    return p.output_base + turn * p.output0 + which * p.output1 + at.group * p.output2 + at.row * p.output3 + at.unit;
}

// A state that `is_fresh` was written by an earlier phase of this turn.
fn stored_state(at: Place, which: i32, is_fresh: bool) -> f32 {
    let turn = select(at.turn - 1, at.turn, is_fresh);
    if turn < 0 {
        return read_initial(p.initial_base + which * p.initial0 + at.group * p.initial1 + at.row * p.initial2 + at.unit);
    }
    return read_output(output_at(at, turn, which));
}

fn held_at(at: Place, which: i32) -> i32 {
    return (which * ${band} + at.seat) * ${units} + at.unit;
}

fn state(at: Place, which: i32, is_fresh: bool) -> f32 {
    return ${"held[held_at(at, which)]" if is_persistent else "stored_state(at, which, is_fresh)"};
}

fn input(at: Place, gate: i32) -> f32 {
    return read_inputs(p.inputs_base + at.turn * p.inputs0 + at.group * p.inputs1 + at.row * p.inputs2 + gate * p.inputs3 + at.unit);
}

fn parameter(at: Place, which: i32) -> f32 {
    return read_parameters(p.parameters_base + which * p.parameters0 + at.group * p.parameters1 + at.unit);
}

fn weight(at: Place, gate: i32, k: i32) -> f32 {
#if panel
    let own_panel = (at.group * ${gates} + gate) * ${(units + panel - 1) // panel} + quotient(at.unit, ${panel});
    return f32(weights[(own_panel * ${units} + k) * ${panel} + i32(u32(at.unit) % ${panel}u)]);
#else
    return read_weights(p.weights_base + at.group * p.weights0 + gate * p.weights1 + k * p.weights2 + at.unit * p.weights3);
#endif
}

// A row that is not live keeps its states.
fn write_state(at: Place, which: i32, computed: f32) {
    var value = computed;
#if has_live
    if live[p.live_base + at.turn * p.live0 + at.group * p.live1 + at.row * p.live2] == 0 {
        value = state(at, which, false);
    }
#endif
    write_output(output_at(at, at.turn, which), value);
#if is_persistent
    held[held_at(at, which)] = value;
#endif
}

// Seats past the last row repeat it.
fn seated(first: Place, seat: i32, unit: i32) -> Place {
    return Place(first.turn, first.group, min(first.row + seat, p.rows - 1), unit, seat);
}

#for phase in phases
#set n = loop.index0
fn left${n}(at: Place) -> f32 {
    return ${phase.left};
}

fn update${n}(at: Place, sums: vec4<f32>) {
#for operand in phase.operands
    let v${loop.index0} = ${operand};
#endfor
#for statement in phase.statements
    ${statement}
#endfor
#for write in phase.writes
    write_state(at, ${write.state}, t${write.reg});
#endfor
}

fn phase${n}(first: Place, thread: i32, writes: bool) {
#for seat in range(band)
    var sums${seat} = vec4(0.0);
#endfor
    for (var k = quotient(thread, ${across}); k < ${units}; k += ${slices}) {
        var column = vec4(0.0);
#for gate in phase.gates
        column[${loop.index0}] = weight(first, ${gate}, k);
#endfor
#for seat in range(band)
        sums${seat} += left${n}(seated(first, ${seat}, k)) * column;
#endfor
    }
#if slices > 1
#for seat in range(band)
    partial[${seat * slices * across} + thread] = sums${seat};
#endfor
#endif
#if is_persistent or slices > 1
    workgroupBarrier();
#endif
#for seat in range(band)
    if writes && first.row + ${seat} < p.rows {
#for slice in range(1, slices)
        sums${seat} += partial[${(seat * slices + slice) * across} + thread];
#endfor
        update${n}(seated(first, ${seat}, first.unit), sums${seat});
    }
#endfor
#if is_persistent
    workgroupBarrier();
#endif
}
#endfor

@compute @workgroup_size(${across * slices})
fn main(id: Invocation) {
#set tiles = (units + across - 1) // across
    let thread = i32(id.thread);
    let bands = quotient(p.rows + ${band - 1}, ${band});
    let job = quotient(group_index(id), ${tiles});
    let group = quotient(job, bands);
    if group >= p.groups {
        return;
    }
    let unit = (group_index(id) - job * ${tiles}) * ${across} + i32(id.thread % ${across}u);
    let writes = thread < ${across} && unit < ${units};
    var first = Place(p.round * ${stretch}, group, (job - group * bands) * ${band}, min(unit, ${units - 1}), 0);
#if is_persistent
    if writes {
#for seat in range(band)
#for which in range(states)
        held[held_at(seated(first, ${seat}, unit), ${which})] = stored_state(seated(first, ${seat}, unit), ${which}, false);
#endfor
#endfor
    }
    workgroupBarrier();
    for (let end = min(first.turn + ${stretch}, p.turns); first.turn < end; first.turn++) {
#for phase in phases
        phase${loop.index0}(first, thread, writes);
#endfor
    }
#else
    phase0(first, thread, writes);
#endif
}
