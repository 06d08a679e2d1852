// The step's output as rows and columns: `locate` finds a row in every view, and `finish` runs the formula on
// `width` neighbouring results and stores them.

#include "math"
#set output = views[-1]
#set operands = views | selectattr("is_operand") | list

#if width == 4
alias Results = vec4<${result}>;
#else
alias Results = ${result};
#endif

struct Places {
#for view in views
    ${view.name}: i32,
#endfor
}

fn locate(row: i32) -> Places {
    var rest = row;
#for axis in range(1, row_axes) | reverse
    let outer${axis} = quotient(rest, p.size${axis});
    let index${axis} = rest - outer${axis} * p.size${axis};
    rest = outer${axis};
#endfor
    let index0 = rest;
    var places: Places;
#for view in views
    places.${view.name} = p.${view.name}_base;
#for axis in range(row_axes)
    places.${view.name} += index${axis} * p.${view.name}_stride${axis};
#endfor
#endfor
    return places;
}

#for view in views[:-1]
#set step = view.column_stride
fn load_${view.name}(row_start: i32, column: i32) -> ${view.loaded} {
    let at = row_start + column * ${step};
#if width == 1
    return read_${view.name}(at);
#elif view.as_vectors
    return read_${view.name}(at >> 2u);
#elif step == "0"
    return vec4(read_${view.name}(at));
#else
    return vec4(read_${view.name}(at), read_${view.name}(at + ${step}), read_${view.name}(at + 2 * ${step}), read_${view.name}(at + 3 * ${step}));
#endif
}
#endfor

fn formula(
    result: ${result},
#for view in operands
    ${view.name}: ${view.type},
#endfor
) -> ${output.type} {
#for statement in formula
    ${statement}
#endfor
}

// What the formula reads for `width` results. A kernel may load them well before it has the results.
struct Operands {
    none: i32,
#for view in operands
    ${view.name}: ${view.loaded},
#endfor
}

fn load_operands(places: Places, column: i32) -> Operands {
    var given: Operands;
#for view in operands
    given.${view.name} = load_${view.name}(places.${view.name}, column);
#endfor
    return given;
}

fn finish(places: Places, column: i32, results: Results) {
    finish_with(places, column, results, load_operands(places, column));
}

fn finish_with(places: Places, column: i32, results: Results, given: Operands) {
    let at = places.${output.name} + column * ${output.column_stride};
#if width == 1
    let value = formula(
        results,
#for view in operands
        given.${view.name},
#endfor
    );
    write_${output.name}(at, value);
#else
#for i in range(4)
    let value${i} = formula(
        results[${i}],
#for view in operands
        given.${view.name}[${i}],
#endfor
    );
#endfor
#if output.as_vectors
    write_${output.name}(at >> 2u, vec4(value0, value1, value2, value3));
#else
#for i in range(4)
    write_${output.name}(at + ${i} * ${output.column_stride}, value${i});
#endfor
#endif
#endif
}
